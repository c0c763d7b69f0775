/* The state of one job in a collector. A job goes through three stages: it collects its agents'
 * batches into the store, its timeline is written (job_finish.h), and it is finished. A node that
 * returns late puts it back to the first.
 *
 * Several runs can have the same job name, one after another or at once. Each run has its own
 * struct job. Everything here belongs to the thread that polls the server. */
#ifndef COLLECTOR_JOB_JOB_H
#define COLLECTOR_JOB_JOB_H

#include "collector/job/captures.h"
#include "collector/job/claims.h"
#include "collector/job/hang_watchdog.h"
#include "collector/job/job_finish.h"
#include "collector/job/job_progress.h"
#include "collector/job/live_bandwidth.h"
#include "collector/job/shard_list.h"
#include "collector/job/shard_progress.h"
#include "collector/job/store_writer.h"
#include "collector/output/output_files.h"
#include "merge/write/exports.h"
#include "store/batch.h"

#define JOB_DEFAULT_SILENCE_NS (30 * NS_PER_S)

/* How long to wait for one more agent to connect after all the others have finished. */
#define JOB_LATE_AGENT_NS (3 * NS_PER_S)

/* A running agent sends four batches a second. After this long without one, it counts as silent. */
#define JOB_SILENT_NS (5 * NS_PER_S)

/* A value of `unsynced_ns` so long ago that the next commit syncs. */
#define JOB_SYNC_AT_ONCE 1

/* What all jobs of one collector have in common. */
struct job_options {
    int64_t silence_ns;       /* --lost-after: silent ranks then count as lost */
    int64_t linger_ns;        /* --linger, for a single job; negative if not given */
    int64_t hang_after_ns;    /* 0 turns the hang watchdog off */
    int64_t measure_every_ns; /* 0 turns live bandwidth off */
    int64_t store_bytes;      /* 0 for no cap */
    int64_t memory_bytes;     /* for each analysis */
    double slow_fraction;
    struct exports exports;  /* how a job's timeline is written, and what is written beside it */
    bool forwards_to_rank_0; /* forward messages to rank 0: the user cannot see the collector's */
    bool runs_launcher;      /* the collector started the job itself */
    bool is_shared;          /* `collector serve`, which takes many jobs */
    struct shard_list shards;
};

/* Set `options`, claim `outputs` and initialise `source`; the rest starts as zeroes. */
struct job {
    const struct job_options *options;
    struct outputs outputs;
    bool is_loading;   /* another thread is in job_open(); only the job's name may be read */
    bool is_discarded; /* the server has no more use for it, and its owner may close it */
    Ct__Stage stage;   /* it stays at WRITING while the timeline waits for disk space */
    int64_t heard_ns;  /* when any agent was last heard from */

    /* For the collector's own batches. A single job's name is empty until the first greeting. */
    struct batch_source source;
    char alias[NAME_MAX + 1]; /* such as JOB.1, if it began while another run had the name */
    struct job_progress progress;
    struct claims claims;
    struct shard_progress sharding;
    struct store_writer store;
    struct captures captures;
    struct hang_watchdog watchdog;
    struct live_bandwidth bandwidth;
    struct job_finish finish;
    bool warned_blocked, warned_duplicate_rank;
    int64_t rated_ns; /* when the streams' event rates were last updated */

    /* Kept by job_commit.c. */
    struct job_stream *unsynced; /* list of the streams with batches that await a sync */
    struct job_stream *syncing;  /* list of those in the sync that is under way */
    int64_t unsynced_ns;         /* since when batches have awaited a sync, or 0 */
    size_t behind_streams;       /* how many must send again what a failed write has lost */
    bool has_clock_batch;        /* the store has this collector's batch, which names its clock */

    /* Kept by acks.c. */
    struct buffer lines;           /* for an agent to print */
    struct job_stream *offered_to; /* its last acknowledgement has `offered_bytes` of them */
    size_t offered_bytes;
    int64_t shown_progress_ns;
};

static inline bool job_is_sharded(const struct job *job)
{
    return job->options->shards.count;
}

/* The name by which commands and messages refer to this run. */
static inline const char *job_display_name(const struct job *job)
{
    return job->alias[0] ? job->alias : job->source.job;
}

/* Whether it has been loaded, and takes batches. */
static inline bool job_is_collecting(const struct job *job)
{
    return !job->is_loading && job->stage == CT__STAGE__STAGE_COLLECTING;
}

/* Whether every batch that has arrived is on disk. */
static inline bool job_is_settled(const struct job *job)
{
    return !job->unsynced_ns && !job->store.is_committing && !job->behind_streams;
}

/* Whether a job may have this name: up to 95 letters, digits, '.', '_' and '-'. */
bool job_is_valid_name(const char *name);

/* Opens the store, and replays the batches that it already holds. Close the job even on failure. */
int job_open(struct job *job, struct error *err);

/* Takes batches again, once the store has been closed and no timeline is being written. */
int job_reopen(struct job *job, struct error *err);

/* Hangs up on the agents, stops child processes and frees the job's memory. The caller releases
 * the outputs. */
void job_close(struct job *job);

/* Finds or adds the stream of an agent that greets. Fails while the store is blocked, so that the
 * agent does not wait for it. */
int job_admit(struct job *job, uint64_t id, struct job_stream **out, struct error *err);

/* Stores a batch from `peer`, given both decoded and as `bytes`. A duplicate is only
 * acknowledged. */
int job_take_batch(struct job *job, struct rpc_peer *peer, const Ct__Batch *batch,
                   const struct buffer *bytes, struct error *err);

/* The periodic work while collecting: commits, captures, the hang watchdog and the size cap. */
void job_poll(struct job *job);

enum job_verdict {
    JOB_GOES_ON,
    JOB_COMPLETE,  /* every rank has ended */
    JOB_STOPPED,   /* the collector was told to stop */
    JOB_TIMED_OUT, /* the ranks that have not ended count as lost */
};

/* Decides whether the job is over, given how long it has been silent. Never JOB_STOPPED. */
enum job_verdict job_judge(const struct job *job, int64_t silence_ns);

/* How well a greeting node fits this run. The caller has compared the job names. */
static inline enum claims_fit job_fit(const struct job *job, const Ct__Greeting *greeting)
{
    return claims_fit(&job->claims, &job->progress, job->heard_ns, greeting);
}

/* What lies between a collector and its nodes. */
struct job_network {
    bool is_local;  /* loopback only */
    bool has_relay; /* a proxy or tunnel, which may close the connection of a live node */
};

/* For a job that has fallen silent: true if it may still be running behind a network outage, and
 * false if it is known to be over. */
bool job_may_go_on(const struct job *job, const struct job_network *network);

/* Stops collecting, syncs the store and tells the agents. With `timed_out`, it records that the
 * ranks which have not ended are lost. Call job_finish_begin() next. */
void job_end(struct job *job, bool timed_out);

#endif
