/* The jobs that the daemon serves. Each has its own node agent, which the daemon joins as a
 * launcher would. So a damaged ring that crashes its reader affects no other job.
 * Single-threaded. */
#ifndef AGENT_DAEMON_JOBS_H
#define AGENT_DAEMON_JOBS_H

#include "agent/ipc/rendezvous.h"
#include "base/array.h"

/* In a pod that sets no job name, each process is a job. This keeps one pod from using up
 * --max-jobs. */
#define DAEMON_JOBS_PER_POD 8
#define DAEMON_RINGS_PER_JOB 4096

/* Fill in the first five members; the rest start as zeroes. */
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

/* Resumes the jobs that an earlier daemon left. */
void daemon_jobs_resume(struct daemon_jobs *jobs);

/* Hands a ring to the job that its header names, by linking it into that job's directory. `ring` is
 * an open regular file, which the caller closes, and `pod` identifies its pod. After -EAGAIN, try
 * again later; other errors are final. */
int daemon_jobs_take_ring(struct daemon_jobs *jobs, uint64_t pod, int ring, struct error *err);

/* Logs what the node agents say, replaces dead ones, and ends the jobs whose rings have gone. */
void daemon_jobs_serve(struct daemon_jobs *jobs);

/* Begins the shutdown: ends the jobs whose processes have exited, and leaves the others for the
 * next daemon. Then call daemon_jobs_serve() until no job is left. */
void daemon_jobs_stop(struct daemon_jobs *jobs);

#endif
