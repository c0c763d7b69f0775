/* Tells which run a node belongs to, when several have the same job's name.
 *
 * A greeting claims a place for each of the node's commands: an attempt, a rank and a size, with
 * marks of how the job was launched (agent/ipc/run_claim.h). A run remembers what it has granted,
 * also in a file of its store, and a node whose claims contradict that belongs to another run. */
#ifndef COLLECTOR_JOB_CLAIMS_H
#define COLLECTOR_JOB_CLAIMS_H

#include "base/buffer.h"
#include "collector/job/job_progress.h"

/* All zeroes has granted none. */
struct claims {
    struct map streams;                /* with their hosts */
    struct map launches, launch_marks; /* sets */
    struct map attempts, holders;
    uint32_t last_attempt;
    int64_t ended_unix_ns; /* 0 while the run takes batches */
    bool is_complete;
    struct buffer unsaved; /* lines for the file */
};

/* From the worst to the best. */
enum claims_fit {
    FIT_NONE,
    FIT_POSSIBLE,    /* nothing speaks against it */
    FIT_SAME_LAUNCH, /* one mpirun or srun has started it and the run */
    FIT_KNOWN,       /* the run has had this node before */
};

void claims_free(struct claims *claims);

/* `ledger` is the run's, and `heard_ns` when that last heard from a node. */
enum claims_fit claims_fit(const struct claims *claims, const struct job_progress *progress,
                           int64_t heard_ns, const Ct__Greeting *greeting);

/* The same for a finished run of the greeting's job, from its store. */
enum claims_fit claims_fit_store(const char *store, const Ct__Greeting *greeting);

/* A quick test before that: false if the run had ended before the node started. */
bool claims_may_have_met(const char *store, const Ct__Greeting *greeting);

/* The marks of the latest attempt, or NULL. */
const uint64_t *claims_marks(const struct claims *claims);

/* Whether two sets of marks of one attempt belong to different jobs. */
bool claims_marks_differ(const uint64_t *a, const uint64_t *b);

void claims_grant(struct claims *claims, const Ct__Greeting *greeting);

/* Grants the places of commands that have started since the greeting. False if another node that is
 * in touch had one of them. */
bool claims_note(struct claims *claims, const struct job_progress *progress,
                 const Ct__Batch *batch);

void claims_end(struct claims *claims, const char *job, bool is_complete);

/* Appends what is new to the store's file. After a failure the next call tries again. */
void claims_save(struct claims *claims, const char *store);

/* For a run that is resumed. */
void claims_load(struct claims *claims, const char *store);

/* No node will fit that store any more. */
void claims_remove(const char *store);

#endif
