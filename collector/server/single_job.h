/* Serves one job from its first batch to its timeline. */
#ifndef COLLECTOR_SERVER_SINGLE_JOB_H
#define COLLECTOR_SERVER_SINGLE_JOB_H

#include "analysis/analyse.h"
#include "collector/job/job.h"

struct single_job_request {
    struct analysis_request analysis; /* without its input */
    struct run_options options;
    const char *listen;    /* NULL for the default port, or any if that is taken */
    const char *directory; /* for the contact files */
    char *const *launcher; /* NULL if the job is started by someone else */
    const char *job;       /* set when a node agent has started this collector */
};

/* Returns the exit status, or ends the process as a failed launcher ended. */
int single_job_run(const struct single_job_request *request);

#endif
