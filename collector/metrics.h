/* A collector's figures in Prometheus's text format. docs/serve.md lists them. */
#ifndef COLLECTOR_METRICS_H
#define COLLECTOR_METRICS_H

#include "collector/intake.h"

/* Hosts beyond this many, of all jobs together, get no series of their own. */
#define METRICS_MAX_HOSTS 4096

void metrics_add(const struct intake *intake, struct buffer *out);

#endif
