/* The directory of a collector that serves many jobs: what it holds, and which of its own runs have
 * to go. A thread lists and deletes, so that a large directory does not delay intake. */
#ifndef COLLECTOR_ARCHIVE_H
#define COLLECTOR_ARCHIVE_H

#include "base/array.h"
#include "base/file.h"
#include "collector/chore.h"

#define ARCHIVE_EXTENSION ".json.gz"

/* A store, with the timeline and captures that bear its name. */
struct archive_row {
    char name[NAME_MAX + 1];
    bool is_sealed;
    int64_t changed_unix_ns;
    int64_t store_bytes, capture_bytes;
    int64_t timeline_bytes; /* -1 if there is none */

    int64_t own_bytes;             /* of those files, the ones that this collector has made */
    struct provenance *provenance; /* only during the sweep; NULL for another's run */
};

struct archive_listing {
    ARRAY(struct archive_row) rows; /* the newest first */
    int64_t size_bytes, own_bytes;
    int64_t removed; /* since the start */
};

/* Set the first three; the rest starts as zeroes. */
struct archive {
    const char *directory;
    int64_t keep_ns, keep_bytes; /* 0 for no limit */

    struct archive_listing listing, next;
    struct chore sweep;
    int64_t swept_ns, due_ns;
    bool is_stale;
};

/* Where the timeline of a job with this valid name belongs. */
struct path archive_timeline(const char *directory, const char *job);

/* Calls `visit` with the name of each store, without its ending. */
int archive_each_store(const char *directory, void (*visit)(void *context, const char *name),
                       void *context, struct error *err);

/* Renews the listing from time to time, and at once if `is_stale` has been set. */
void archive_tend(struct archive *archive);

void archive_close(struct archive *archive);

#endif
