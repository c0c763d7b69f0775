/* The progress of a job across all shards, as one shard sees it: its own part (job_progress.h), and
 * what the others last reported about theirs. Every shard decides from the same facts whether the
 * job is over, so there is no leader and any shard may be down.
 *
 * On a collector that is not a shard, the totals are simply the job's own. */
#ifndef COLLECTOR_JOB_SHARD_PROGRESS_H
#define COLLECTOR_JOB_SHARD_PROGRESS_H

#include "base/clock.h"
#include "proto/message.h"

struct job;

/* What another shard last reported. */
struct shard_state {
    Ct__Part part; /* with its pointers cleared; its id is 0 if the shard has no part */
    int64_t heard_ns;
};

/* Starts as zeroes. */
struct shard_progress {
    uint64_t part; /* the random id of this shard's part; 0 until the first batch */
    int64_t began_unix_ns;
    struct shard_state states[SHARDS_MAX];
    uint64_t answered;          /* a bit for each shard that answered the last request */
    uint64_t parts[SHARDS_MAX]; /* the id of each shard's part, or 0 */
    bool was_completed;         /* another shard has found the job complete */
    bool is_complete, has_ended;
    char reference_host[HOST_NAME_BYTES];
};

struct job_totals {
    bool is_quiet, is_complete;
    bool awaits_unknown; /* all known ranks have ended, but none knew the world size */
    uint64_t transfers, deaths;
    int64_t heard_ns;
};

/* Sums this shard's part and those of the others. */
struct job_totals shard_progress_totals(const struct job *job);

/* Describes this shard's part, for the other shards. The result borrows from the job. */
Ct__Part shard_progress_describe_part(struct job *job);

/* Takes in a part with this job's name from another shard's reply. The caller clears that shard's
 * state before each reply. */
void shard_progress_take_part(struct job *job, uint32_t shard, const Ct__Part *part);

/* The first describes this shard for the collector's own batches, borrowing from the job. The
 * second restores that state from such a batch. */
Ct__Shard shard_progress_describe_store(struct job *job);
void shard_progress_resume(struct shard_progress *sharding, const Ct__Shard *saved);

/* Appends the lines that a shard prints at the job's end, in place of a timeline's summary. */
void shard_progress_add_summary(const struct job *job, struct buffer *out);

/* Appends " --collector ADDRESS", for a command that asks all shards. */
void shard_progress_add_address(const struct job *job, struct buffer *out);

#endif
