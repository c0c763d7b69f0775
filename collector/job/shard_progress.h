/* A job on all its shards, as one of them sees it: its own ledger, and what the others last said of
 * their parts. Every shard judges from the same facts, so none leads and any may be down. On a
 * collector that is alone, the whole is the ledger. */
#ifndef COLLECTOR_JOB_SHARD_PROGRESS_H
#define COLLECTOR_JOB_SHARD_PROGRESS_H

#include "base/clock.h"
#include "proto/message.h"

struct job;

struct shard_state {
    Ct__Part part; /* without what it pointed to; its id is 0 if the shard has none */
    int64_t heard_ns;
};

/* All zeroes is new. */
struct shard_progress {
    uint64_t part; /* this shard's, as its store names it; 0 until the first batch */
    int64_t began_unix_ns;
    struct shard_state states[SHARDS_MAX];
    uint64_t answered;          /* a bit for each shard whose last answer came */
    uint64_t parts[SHARDS_MAX]; /* the ids that each has had */
    bool was_completed;         /* by another shard's judgement */
    bool is_complete, has_ended;
    char reference_host[HOST_NAME_BYTES];
};

struct job_totals {
    bool is_quiet, is_complete;
    bool awaits_unknown; /* all that have come have ended, and nobody knows how many there are */
    uint64_t transfers, deaths;
    int64_t heard_ns;
};

struct job_totals shard_progress_totals(const struct job *job);

/* This shard's part, for the others. It borrows from the run. */
Ct__Part shard_progress_describe_part(struct job *job);

/* An answer of that shard has come; then each of its parts of this job. */
void shard_progress_begin_answer(struct shard_progress *sharding, uint32_t shard);
void shard_progress_take_part(struct job *job, uint32_t shard, const Ct__Part *part);

/* For the collector's own batches, and back from them. It borrows from the run. */
Ct__Shard shard_progress_describe_store(struct job *job);
void shard_progress_resume(struct shard_progress *sharding, const Ct__Shard *saved);

/* The lines for the user at the job's end. */
void shard_progress_add_summary(const struct job *job, struct buffer *out);

/* Appends " --collector ADDRESS", for a command that asks all shards. */
void shard_progress_add_address(const struct job *job, struct buffer *out);

#endif
