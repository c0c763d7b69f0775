/* `collector serve`: the mode of the server (server.h) that receives any number of jobs into one
 * directory, until it is stopped. It adds retention, HTTP and sharding. */
#ifndef COLLECTOR_SERVER_MULTI_JOB_H
#define COLLECTOR_SERVER_MULTI_JOB_H

#include "collector/job/job.h"

struct multi_job_request {
    const char *directory;
    const char *listen; /* NULL for the default port on every interface */
    const char *http;   /* likewise, or MULTI_JOB_NO_HTTP */
    bool private_metrics;
    int64_t keep_ns, keep_bytes;
    struct job_options options;
};

#define MULTI_JOB_NO_HTTP "off"

/* The file in the directory that keeps a token which the collector made itself, so that the token
 * survives a restart. It has the format of a contact file (proto/contact.h), hence its name. */
#define MULTI_JOB_TOKEN_FILE ".contact"

/* Serves until a stop signal. Returns the exit status. */
int multi_job_run(const struct multi_job_request *request);

#endif
