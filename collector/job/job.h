/* One job at a collector, from its first batch to the end of its store: it appends the batches, and
 * acknowledges each once it is on the disk. All of it belongs to the thread that polls. */
#ifndef COLLECTOR_JOB_JOB_H
#define COLLECTOR_JOB_JOB_H

#include "collector/job/captures.h"
#include "collector/job/claims.h"
#include "collector/job/hang_watchdog.h"
#include "collector/job/job_progress.h"
#include "collector/job/live_bandwidth.h"
#include "collector/job/shard_list.h"
#include "collector/job/shard_progress.h"
#include "collector/job/store_writer.h"
#include "collector/output/output_files.h"
#include "store/batch.h"

#define RUN_DEFAULT_SILENCE_NS (30 * NS_PER_S)

/* After the others have finished, how long an agent may still take to get in touch. */
#define RUN_STRAGGLER_NS (3 * NS_PER_S)

/* An agent that runs sends a batch four times a second. After this long it counts as silent. */
#define RUN_SILENT_NS (5 * NS_PER_S)

struct run_options {
    int64_t silence_ns;    /* after which ranks that have not ended count as lost */
    int64_t linger_ns;     /* how long a collector of one job then waits; negative if not given */
    int64_t hang_after_ns; /* 0 for no watchdog */
    int64_t store_bytes;   /* 0 for no cap */
    int64_t memory_bytes;  /* for each analysis */
    double slow_fraction;
    bool tells_rank_0; /* the job's owner does not see the collector's messages */
    bool is_one_of_many;
    struct shard_list shards;
};

/* Set `options` and claim the outputs; the rest starts as zeroes. */
struct run {
    const struct run_options *options;
    struct outputs outputs;
    bool is_loading; /* another thread is in run_open(), and only the job's name may be read */

    struct batch_source source; /* its job is empty until the first greeting */
    char alias[NAME_MAX + 1];   /* such as JOB.1, if it began while another run had the name */
    struct job_progress ledger;
    struct claims claims;
    struct shard_progress whole;
    struct store_writer keeper;
    struct captures captures;
    struct watchdog watchdog;
    struct live_bandwidth meter;
    Ct__Stage stage;    /* it stays at writing while the timeline waits for room */
    bool has_announced; /* the agents have been told not to wait for the timeline any longer */
    bool lingers;       /* and whether they may come back after that */
    bool has_failed;    /* to write it, for another reason than room */
    int64_t started_ns;
    int64_t heard_ns; /* when an agent last was */

    struct job_progress_stream *unsynced, *syncing; /* lists */
    int64_t unsynced_ns;   /* since when batches have waited for the disk, or 0 */
    size_t behind_streams; /* which must send again what a failing disk has lost */
    bool names_clock;      /* the store has a batch of this collector's */
    bool said_blocked, said_rival;
    int64_t rated_ns, shown_progress_ns;

    struct buffer lines; /* for an agent to print */
    struct job_progress_stream
        *offered_to; /* whose last receipt has the first `offered_bytes` of them */
    size_t offered_bytes;
};

static inline bool run_is_sharded(const struct run *run)
{
    return run->options->shards.count;
}

/* What the user's commands call it. */
static inline const char *run_name(const struct run *run)
{
    return run->alias[0] ? run->alias : run->source.job;
}

/* Whether all that has come is on the disk. */
static inline bool run_is_settled(const struct run *run)
{
    return !run->unsynced_ns && !run->keeper.is_committing && !run->behind_streams;
}

/* Letters, digits, and '.', '_' and '-'. */
bool run_is_job_name(const char *job);

/* Takes in what the store holds already. The caller has initialised `source`. */
int run_open(struct run *run, struct error *err);

/* Takes batches again after run_end() and store_writer_close(), for a node that has returned. */
int run_reopen(struct run *run, struct error *err);

/* Leaves the outputs to the caller. */
void run_close(struct run *run);

/* For a greeting. It fails while the store takes nothing, so that an agent does not wait for it. */
int run_admit(struct run *run, uint64_t id, struct job_progress_stream **out, struct error *err);

int run_take(struct run *run, struct rpc_peer *peer, const Ct__Batch *batch,
             const struct buffer *bytes, struct error *err);

/* The stream's upload has ended, and not by our doing. */
void run_detach(struct job_progress_stream *stream);

/* Acknowledges what is due, and looks after captures, hangs and the store's size. */
void run_tend(struct run *run);

/* Makes all that has come durable, and acknowledges it. */
void run_secure(struct run *run);

/* Sends every agent a receipt. */
void run_broadcast(struct run *run);

/* Call it while the job's end draws nearer. An agent that waits for the timeline gives up on a
 * collector from which it does not hear this. */
void run_show_progress(struct run *run);

/* Prints lines that are safe for a terminal, and passes them on as the options say. */
void run_tell(struct run *run, const char *lines);

/* Prints them here only. */
void run_log(const struct run *run, const char *lines);

enum verdict {
    GO_ON,
    COMPLETE,
    STOPPED,
    GAVE_UP,
};

/* Whether the job is over, after so long without a word from it. */
enum verdict run_judge(const struct run *run, int64_t silence_ns);

/* How well a node that greets fits this run, which has its job's name. */
static inline enum fit run_fit(const struct run *run, const Ct__Greeting *greeting)
{
    return claims_fit(&run->claims, &run->ledger, run->heard_ns, greeting);
}

/* What lies between a collector and its nodes. */
struct network {
    bool is_local;  /* loopback only */
    bool has_relay; /* a proxy or tunnel, which may close the connection of a node that lives */
};

/* For a job that has fallen silent: false if it is known to be over, and true if the network may
 * only be cut. */
bool run_may_go_on(const struct run *run, const struct network *network);

/* Secures the store, noting if the ranks that have not ended are lost, and takes no more. */
void run_end(struct run *run, bool gave_up);

/* Lets the waiting agents go. Rank 0's, or else the last to end, gets the lines for the user. */
void run_announce(struct run *run, const char *summary, bool lingers);

#endif
