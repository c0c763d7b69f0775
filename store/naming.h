/* The names of a run's files. */
#ifndef STORE_NAMING_H
#define STORE_NAMING_H

#include "base/file.h"

#define DEFAULT_TIMELINE "cluster_trace.json.gz"

/* Fails unless a timeline can be written under this name. */
int naming_check_output(const char *timeline, struct error *err);

/* NAME.json.gz becomes NAME.store. */
struct path naming_store(const char *timeline);

/* NAME.json.gz becomes NAME.NUMBER.json.gz. */
struct path naming_numbered(const char *timeline, int number);

/* A spool that reached no collector. `part` tells it from the job's others. */
struct path naming_kept_spool(const char *job, const char *part);

#endif
