/* Decides which run a node belongs to, when several runs have the same job name.
 *
 * A node's greeting has a claim for each command that it runs: the attempt, the rank and the world
 * size, with marks, which are hashes of how the job was launched (agent/ipc/run_claim.h). A run
 * remembers the claims that it has granted, in memory and in a file of its store. A node whose
 * claims contradict them belongs to another run. */
#ifndef COLLECTOR_JOB_CLAIMS_H
#define COLLECTOR_JOB_CLAIMS_H

#include "base/buffer.h"
#include "collector/job/job_progress.h"

/* The claims that one run has granted. Starts as zeroes. */
struct claims {
    struct map streams;                /* each with the hash of its host */
    struct map launches, launch_marks; /* sets */
    struct map attempts, holders;
    uint32_t last_attempt;
    int64_t ended_unix_ns; /* 0 while the run is collecting */
    bool is_complete;
    struct buffer unsaved; /* lines for the file */
};

/* How well a node fits a run, from worst to best. */
enum claims_fit {
    FIT_NONE,
    FIT_POSSIBLE,    /* nothing contradicts it */
    FIT_SAME_LAUNCH, /* the same mpirun or srun started both */
    FIT_KNOWN,       /* the run has seen this node before */
};

void claims_free(struct claims *claims);

/* How well a greeting node fits a run in memory. `heard_ns` is when the run last heard from any
 * node. */
enum claims_fit claims_fit(const struct claims *claims, const struct job_progress *progress,
                           int64_t heard_ns, const Ct__Greeting *greeting);

/* The same for a finished run, from its store. FIT_NONE if that is another job's. */
enum claims_fit claims_fit_store(const char *store, const Ct__Greeting *greeting);

/* A cheap test before claims_fit_store(): false if the run had ended before the node started. */
bool claims_may_have_met(const char *store, const Ct__Greeting *greeting);

/* The marks of the latest attempt, or NULL. */
const uint64_t *claims_marks(const struct claims *claims);

/* Whether two sets of marks of one attempt belong to different jobs. */
bool claims_marks_differ(const uint64_t *a, const uint64_t *b);

/* Records the claims of a node that has been routed to this run. */
void claims_grant(struct claims *claims, const Ct__Greeting *greeting);

/* Records the ranks of commands that have started since the greeting. False if another live node
 * already had one of those ranks. */
bool claims_note(struct claims *claims, const struct job_progress *progress,
                 const Ct__Batch *batch);

/* Records that the run has ended. No new node fits a complete one. */
void claims_end(struct claims *claims, const char *job, bool is_complete);

/* Appends what is new to the store's file. After a failure the next call tries again. */
void claims_save(struct claims *claims, const char *store);

/* Reads the store's file, for a run that is being resumed. */
void claims_load(struct claims *claims, const char *store);

/* Deletes the store's file, so that no node fits it any more. */
void claims_remove(const char *store);

#endif
