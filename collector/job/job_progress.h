/* What the collector knows of a job: how far each stream has come, and which ranks have ended.
 *
 * A rank is a launched command. Under a launcher it is the processes that carry its number, and it
 * has ended when they all have. No function's cost grows with the number of streams. */
#ifndef COLLECTOR_JOB_JOB_PROGRESS_H
#define COLLECTOR_JOB_JOB_PROGRESS_H

#include "base/map.h"
#include "proto/rpc_server.h"

#define JOB_PROGRESS_MAX_STREAMS 65536
#define JOB_PROGRESS_MAX_MEMBERS (1 << 20) /* launches and processes that run at once */

struct job_stream {
    uint64_t id;
    char host[HOST_NAME_BYTES]; /* empty until its first batch */
    uint64_t recorded;          /* its last batch that the ledger has seen, */
    uint64_t stored;            /* the last in the store, which is less after a failure, */
    uint64_t durable;           /* and the last that would survive a power cut */
    bool idle;
    uint64_t events, lost;
    uint64_t clock;
    int64_t clock_error_ns; /* half the shortest of its latest round trips; 0 before the first */

    /* The ledger leaves these to its users. */
    struct rpc_peer *peer; /* its upload, if that is open */
    bool has_left;         /* the other end has closed that, as a killed agent does */
    bool has_given_up;     /* its agent has kept its spool, and ended */
    struct job *job;
    struct job_stream *next_unsynced, *next_syncing;
    uint64_t syncing; /* its last batch in the commit that is under way */
    bool is_unsynced;
    bool owes_capture, is_awaited;
    int64_t flushed_id; /* the last order to flush its GPUs that it has carried out */
    int64_t heard_ns;
    uint64_t events_before; /* at the start of the interval for the next rate */
    double events_per_s;
};

/* All zeroes is empty. */
struct job_progress {
    struct map streams;
    struct map ranks;   /* of this attempt */
    struct map members; /* the launches and processes that have not ended */
    uint32_t attempt;
    uint32_t size; /* as announced; 0 if no rank knew it */
    size_t ended_ranks, failed_ranks, busy_streams, running_launchers;
    bool has_launcher;
    uint64_t transfers;
    uint64_t deaths;           /* ranks that ended otherwise than with status 0 */
    uint32_t capture;          /* the highest number that an agent has reported */
    struct job_stream *latest; /* of the last batch */
    struct job_stream *of_rank_0;
};

void job_progress_free(struct job_progress *progress);

/* Finds or adds. -EINVAL past the limit. */
int job_progress_add_stream(struct job_progress *progress, uint64_t id, struct job_stream **out,
                            struct error *err);

/* -EINVAL for a batch that no agent makes, or that would pass a limit. */
int job_progress_check(const struct job_progress *progress, const Ct__Batch *batch,
                       struct error *err);

/* A batch_visitor, for a batch that is in the store. */
int job_progress_record(void *context, const Ct__Batch *batch, struct error *err);

/* Only the latest attempt is known. */
bool job_progress_has_failed(const struct job_progress *progress, uint32_t attempt, uint32_t rank);

/* Whether every agent that has been in touch has delivered all it has. */
bool job_progress_is_quiet(const struct job_progress *progress);

#endif
