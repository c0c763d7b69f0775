/* Tracks how far a job has come, from its batches: the position of each agent's stream, and which
 * ranks have started, ended or failed. A stream is the sequence of batches from one node agent.
 *
 * A rank is normally one command that gpuagent has launched. Under a launcher such as torchrun it
 * is all the processes with that rank number, and it has ended when they all have. No function's
 * cost grows with the number of streams. */
#ifndef COLLECTOR_JOB_JOB_PROGRESS_H
#define COLLECTOR_JOB_JOB_PROGRESS_H

#include "base/map.h"
#include "proto/rpc_server.h"

#define JOB_PROGRESS_MAX_STREAMS 65536
#define JOB_PROGRESS_MAX_MEMBERS (1 << 20) /* launches and processes that run at once */

struct job_stream {
    uint64_t id;
    char host[HOST_NAME_BYTES]; /* empty until its first batch */
    uint64_t recorded;          /* the last batch that has been counted here */
    uint64_t stored;            /* the last in the store; lower after a failed write */
    uint64_t durable;           /* the last that has been synced to disk */
    bool idle;                  /* its last batch said that the agent has nothing more to send */
    uint64_t events, lost;
    uint64_t clock;         /* identifies its host's clock */
    int64_t clock_error_ns; /* half the shortest of its latest round trips; 0 before the first */

    /* This module does not touch the rest, which the job's other modules keep. */
    struct rpc_peer *peer; /* its upload, if that is open */
    bool has_left;         /* the agent's side closed the upload, as when it is killed */
    bool has_given_up;     /* its agent has kept its spool and exited */
    struct job *job;
    struct job_stream *next_unsynced, *next_syncing;
    uint64_t syncing; /* its last batch in the commit that is under way */
    bool is_unsynced;
    bool owes_capture, is_awaited; /* the current capture lacks its part, and waits for that */
    int64_t flushed_id;            /* the last GPU flush that it has carried out */
    int64_t heard_ns;
    uint64_t events_before; /* `events` when the rate was last updated */
    double events_per_s;
};

/* Starts as zeroes. */
struct job_progress {
    struct map streams;
    struct map ranks;   /* of this attempt */
    struct map members; /* the launches and processes that have not ended */
    uint32_t attempt;
    uint32_t size; /* the world size; 0 if no rank knew it */
    size_t ended_ranks, failed_ranks, busy_streams, running_launchers;
    bool has_launcher;
    uint64_t transfers; /* sends, receives and collectives; the hang watchdog's sign of life */
    uint64_t deaths;    /* ranks that have failed, in all attempts */
    uint32_t capture;   /* the highest number that an agent has reported */
    struct job_stream *latest; /* the stream of the last batch; NULL before any */
    struct job_stream *of_rank_0;
};

void job_progress_free(struct job_progress *progress);

/* Finds or adds a stream. -EINVAL past JOB_PROGRESS_MAX_STREAMS. */
int job_progress_add_stream(struct job_progress *progress, uint64_t id, struct job_stream **out,
                            struct error *err);

/* Validates a batch before it is stored. -EINVAL if no agent would send it, or it exceeds a
 * limit. */
int job_progress_check(const struct job_progress *progress, const Ct__Batch *batch,
                       struct error *err);

/* Counts a batch that is in the store. One that has been counted before changes only `stored`. */
int job_progress_record(struct job_progress *progress, const Ct__Batch *batch, struct error *err);

/* Whether the rank has failed. Always false for an attempt other than the latest. */
bool job_progress_has_failed(const struct job_progress *progress, uint32_t attempt, uint32_t rank);

/* Whether every known agent has delivered all that it has, and no launcher is running. */
bool job_progress_is_quiet(const struct job_progress *progress);

#endif
