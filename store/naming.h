/* The names of a run's files. */
#ifndef STORE_NAMING_H
#define STORE_NAMING_H

#include "base/file.h"

#define DEFAULT_TIMELINE "cluster_trace.json.gz"

/* By the ending alone. */
bool naming_is_timeline(const char *path);
bool naming_is_pftrace(const char *path);

/* Fails unless a timeline can be written under this name. */
int naming_check_output(const char *timeline, struct error *err);

/* NAME.json.gz becomes NAME.store. */
struct path naming_store(const char *timeline);

bool naming_is_store(const char *path);

/* NAME.store becomes NAME with the ending of the timeline `like`. */
struct path naming_timeline(const char *store, const char *like);

/* NAME.json.gz becomes NAME.ranks, the folder with a file for each rank. */
struct path naming_ranks(const char *timeline);
struct path naming_rank_file(const char *folder, int64_t rank);
bool naming_is_rank_file(const char *name);

/* NAME.json.gz becomes NAME.NUMBER.json.gz. */
struct path naming_numbered(const char *timeline, int number);

/* A spool that reached no collector. `part` tells it from the job's others. */
struct path naming_kept_spool(const char *job, const char *part);

#endif
