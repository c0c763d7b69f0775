/* The directory of a collector that serves many jobs: what it holds, and which of its own runs have
 * to go. A thread lists and deletes, so that a large directory does not delay intake. */
#ifndef COLLECTOR_SERVER_RETENTION_H
#define COLLECTOR_SERVER_RETENTION_H

#include "base/array.h"
#include "base/file.h"
#include "base/process/background_thread.h"

#define RETENTION_EXTENSION ".json.gz"

/* A store, with the timeline and captures that bear its name. */
struct retention_row {
    char name[NAME_MAX + 1];
    bool is_sealed;
    int64_t changed_unix_ns;
    int64_t store_bytes, capture_bytes;
    int64_t timeline_bytes; /* -1 if there is none */

    int64_t own_bytes;             /* of those files, the ones that this collector has made */
    struct provenance *provenance; /* only during the sweep; NULL for another's run */
};

struct retention_listing {
    ARRAY(struct retention_row) rows; /* the newest first */
    int64_t size_bytes, own_bytes;
    int64_t removed; /* since the start */
};

/* Set the first three; the rest starts as zeroes. */
struct retention {
    const char *directory;
    int64_t keep_ns, keep_bytes; /* 0 for no limit */

    struct retention_listing listing, next;
    struct background_thread sweep;
    int64_t swept_ns, due_ns;
    bool is_stale;
};

/* Where the timeline of a job with this valid name belongs. */
struct path retention_timeline(const char *directory, const char *job);

/* Calls `visit` with the name of each store, without its ending. */
int retention_each_store(const char *directory, void (*visit)(void *context, const char *name),
                         void *context, struct error *err);

/* Renews the listing from time to time, and at once if `is_stale` has been set. */
void retention_poll(struct retention *retention);

void retention_close(struct retention *retention);

#endif
