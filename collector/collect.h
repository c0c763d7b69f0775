/* Serves one job from its first batch to its timeline. */
#ifndef COLLECTOR_COLLECT_H
#define COLLECTOR_COLLECT_H

#include "analysis/analyse.h"
#include "collector/run.h"

struct collect_request {
    struct analysis_request analysis; /* without its input */
    struct run_options options;
    const char *listen;    /* NULL for the default port, or any if that is taken */
    const char *directory; /* for the contact files */
    char *const *launcher; /* NULL if the job is started by someone else */
    const char *job;       /* set when a node agent has started this collector */
};

/* Returns the exit status, or ends the process as a failed launcher ended. */
int collect_run(const struct collect_request *request);

#endif
