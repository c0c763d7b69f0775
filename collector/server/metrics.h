/* A collector's figures in Prometheus's text format. docs/serve.md lists them. */
#ifndef COLLECTOR_SERVER_METRICS_H
#define COLLECTOR_SERVER_METRICS_H

#include "collector/server/server.h"

/* Hosts beyond this many, of all jobs together, get no series of their own. */
#define METRICS_MAX_HOSTS 4096

/* Without names, only the totals of all jobs. */
void metrics_add(const struct server *server, bool with_names, struct buffer *out);

#endif
