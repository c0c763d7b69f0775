/* `collector --out FILE`: the mode of the server (server.h) that takes one job, writes its timeline
 * and exits.
 *
 * The collector is started in one of three ways: by the user, by the user with a launcher for it to
 * run, or by a node agent that found no other. After the timeline it may linger, for nodes that are
 * cut off or for disk space. */
#ifndef COLLECTOR_SERVER_SINGLE_JOB_H
#define COLLECTOR_SERVER_SINGLE_JOB_H

#include "analysis/analyse.h"
#include "collector/job/job.h"

struct single_job_request {
    struct analysis_request analysis; /* gives the timeline's name and the exports */
    struct job_options options;
    const char *listen;    /* NULL for the default port, or any if that is taken */
    const char *directory; /* for the contact files */
    char *const *launcher; /* the command to run; NULL if someone else starts the job */
    const char *job;       /* the job's name if a node agent started this collector, else NULL */
};

/* Returns the exit status. If the launcher failed, it ends the process in the same way instead. */
int single_job_run(const struct single_job_request *request);

#endif
