/* The /metrics page of `collector serve`, in Prometheus's text format. To add a metric, add a row
 * to METRICS in metrics.c, and a call of add_sample(). */
#ifndef COLLECTOR_SERVER_METRICS_H
#define COLLECTOR_SERVER_METRICS_H

#include "collector/server/server.h"

/* Hosts beyond this many, of all jobs together, get no series of their own. */
#define METRICS_MAX_HOSTS 4096

/* Appends the page. Without `with_names` it has only the totals, which name no job or host. */
void metrics_add(const struct server *server, bool with_names, struct buffer *out);

#endif
