/* Takes a job from its last batch to a sealed store: has a child process write the timeline, tries
 * again if the disk is full, prints the summary and releases the waiting agents.
 *
 * The store is sealed last. So if the collector is killed or stopped before that, the next one
 * resumes the store and writes the timeline. */
#ifndef COLLECTOR_JOB_JOB_FINISH_H
#define COLLECTOR_JOB_JOB_FINISH_H

#include "base/process/subprocess.h"

struct job;

/* Starts as zeroes. The server sets the first group before the timeline is written. */
struct job_finish {
    bool may_await_room;   /* on a full disk, try again later instead of failing */
    bool awaits_nodes;     /* silent nodes may return, so the store is to stay unsealed */
    bool is_in_foreground; /* the user is waiting for the collector; say how to end it */

    bool awaits_room;   /* the last try found the disk full, and another will follow */
    bool has_failed;    /* the last try failed, and none will follow */
    bool has_announced; /* the agents have been told to stop waiting for the timeline */
    struct subprocess writer;

    /* For timing the next try. */
    int64_t began_ns, checked_ns, pause_ns, due_ns;
    int64_t free_bytes; /* on the disk after the last failure */
};

/* Whether the collector still has to stay for the job after it has released the agents. */
static inline bool job_finish_lingers(const struct job_finish *finish)
{
    return finish->awaits_nodes || finish->awaits_room;
}

/* Closes the store, after job_end(). A job that sent no batch is discarded, along with its store
 * unless that was resumed. */
void job_finish_begin(struct job *job);

/* Call it while the job's stage is WRITING. It starts a child process only if `may_start`, and
 * returns whether it has. */
bool job_finish_poll(struct job *job, bool may_start);

/* Goes back to collecting, for a node that has returned. -EAGAIN until the first try to write the
 * timeline has ended, and during any later one. */
int job_finish_cancel(struct job *job, struct error *err);

#endif
