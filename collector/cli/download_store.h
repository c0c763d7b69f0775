/* Copies a job's store from a running collector, or its parts from all shards, into one local
 * store. */
#ifndef COLLECTOR_CLI_DOWNLOAD_STORE_H
#define COLLECTOR_CLI_DOWNLOAD_STORE_H

#include "collector/client/all_shards.h"

/* Creates a private, hidden directory in `parent`. The caller renames it, or removes it with
 * file_remove_directory(). */
int download_store_make_directory(const char *parent, struct path *directory, struct error *err);

/* The path in that directory for one of a shard's segments. `ordinal` counts from 1. */
struct path download_store_segment_path(const char *directory, uint32_t shard, uint32_t ordinal);

/* Copies from all shards in parallel, and shows progress. It warns of shards that cannot be
 * reached, and drops parts from earlier runs of the job. It fails if no shard answers or none has
 * the job. */
int download_store_job(struct all_shards *shards, const char *job, const char *directory,
                       struct error *err);

/* Writes the timeline of such a store, or only of one capture if `capture` is not 0. Prints the
 * summary, except for the line that names the file. */
int download_store_write_timeline(const char *store, uint32_t capture, const char *timeline,
                                  struct error *err);

#endif
