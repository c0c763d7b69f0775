/* Copies a job's store from a running collector, or its parts from all shards, into one store. */
#ifndef COLLECTOR_CLI_DOWNLOAD_STORE_H
#define COLLECTOR_CLI_DOWNLOAD_STORE_H

#include "collector/client/all_shards.h"

/* A new directory in `parent`, for file_remove_directory(). */
int download_store_make_directory(const char *parent, struct path *directory, struct error *err);

/* The place there of one of a shard's segments, counted from 1. */
struct path download_store_segment_path(const char *directory, uint32_t shard, uint32_t ordinal);

/* Warns of shards that are out of reach, and leaves out what is from earlier runs of the job. */
int download_store_job(struct all_shards *shards, const char *job, const char *directory,
                       struct error *err);

/* Writes the timeline of such a store, or with a number that of one capture, and prints the summary
 * without its last line. */
int download_store_write_timeline(const char *store, uint32_t capture, const char *timeline,
                                  struct error *err);

#endif
