/* `collector serve`: receives any number of jobs into one directory, until it is stopped. */
#ifndef COLLECTOR_SERVICE_H
#define COLLECTOR_SERVICE_H

#include "collector/run.h"

struct service_request {
    const char *directory;
    const char *listen; /* NULL for the default port on every interface */
    const char *http;   /* likewise, or SERVICE_NO_HTTP */
    bool private_metrics;
    int64_t keep_ns, keep_bytes;
    int64_t measure_every_ns;
    struct run_options options;
};

#define SERVICE_NO_HTTP "off"

/* Keeps a token that the collector made itself, so that agents outlast a restart. */
#define SERVICE_IDENTITY_FILE ".contact"

/* Returns the exit status. */
int service_run(const struct service_request *request);

#endif
