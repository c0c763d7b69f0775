/* The daemon's jobs. Each has a node agent of its own, which the daemon joins as a launcher, so a
 * ring that brings its reader down costs no other job anything. */
#ifndef AGENT_DAEMON_JOBS_H
#define AGENT_DAEMON_JOBS_H

#include "agent/ipc/rendezvous.h"
#include "base/array.h"

/* A pod that names no job makes one of each process, and must not take every place. */
#define DAEMON_JOBS_PER_POD 8
#define DAEMON_RINGS_PER_JOB 4096

/* Fill in the first five; the rest starts as zeroes. */
struct daemon_jobs {
    const char *directory;
    const struct destination *destination;
    int64_t limit;
    int64_t linger_ns; /* from a job's last ring to its end */
    bool wants_samples;
    bool stopping;
    ARRAY(struct daemon_job *) all;
};

void daemon_jobs_free(struct daemon_jobs *jobs);

/* Takes up the jobs that an earlier daemon left. */
void daemon_jobs_resume(struct daemon_jobs *jobs);

/* Links the regular file that is open as `ring` into the directory of the job that its header
 * names. `pod` tells pods apart. -EAGAIN asks for another try later; other errors are final. */
int daemon_jobs_take_ring(struct daemon_jobs *jobs, uint64_t pod, int ring, struct error *err);

/* Logs what the node agents say, replaces dead ones, and ends the jobs whose rings have gone. */
void daemon_jobs_serve(struct daemon_jobs *jobs);

/* Ends the jobs whose processes have ended, and has the other node agents leave theirs to the next
 * daemon. Serve them until none is left. */
void daemon_jobs_stop(struct daemon_jobs *jobs);

#endif
