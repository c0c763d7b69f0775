/* Derives the names of a run's files from each other: its timeline, store, rank files and
 * spools. */
#ifndef STORE_FILE_NAMES_H
#define STORE_FILE_NAMES_H

#include "base/file.h"

#define DEFAULT_TIMELINE "cluster_trace.json.gz"

/* These look only at the name's extension. */
bool file_names_is_timeline(const char *path);
bool file_names_is_pftrace(const char *path);

/* Checks that a timeline can be written to this path, and that its extension names a format. */
int file_names_check_output(const char *timeline, struct error *err);

/* NAME.json.gz becomes NAME.store. */
struct path file_names_store(const char *timeline);

bool file_names_is_store(const char *path);

/* NAME.store becomes NAME with the extension of the timeline `like`. */
struct path file_names_timeline(const char *store, const char *like);

/* NAME.json.gz becomes NAME.ranks, the folder with a file for each rank. */
struct path file_names_ranks(const char *timeline);
struct path file_names_rank_file(const char *folder, int64_t rank);
bool file_names_is_rank_file(const char *name);

/* NAME.json.gz becomes NAME.NUMBER.json.gz. */
struct path file_names_numbered(const char *timeline, int number);

/* The name for a spool that is kept because it reached no collector. `part` distinguishes it from
 * the job's other spools. */
struct path file_names_kept_spool(const char *job, const char *part);

#endif
