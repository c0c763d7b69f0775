/* Lists the directory of `collector serve`, and deletes old runs as --keep-for and --keep-size say.
 * It deletes only files that a `serve` made there (collector/output/provenance.h).
 *
 * A background thread does each sweep, so that a large directory does not delay the agents. The
 * struct belongs to the server's thread, which may read `listing` at any time. */
#ifndef COLLECTOR_SERVER_RETENTION_H
#define COLLECTOR_SERVER_RETENTION_H

#include "base/array.h"
#include "base/file.h"
#include "base/process/background_thread.h"

#define RETENTION_EXTENSION ".json.gz"

/* One run: a store, with the timeline and captures of the same name. */
struct retention_row {
    char name[NAME_MAX + 1];
    bool is_sealed;
    int64_t changed_unix_ns;
    int64_t store_bytes, capture_bytes;
    int64_t timeline_bytes; /* -1 if there is none */

    int64_t own_bytes;             /* of all those, the bytes that this collector made */
    struct provenance *provenance; /* only during a sweep; NULL for someone else's run */
};

struct retention_listing {
    ARRAY(struct retention_row) rows; /* the newest first */
    int64_t size_bytes, own_bytes;
    int64_t removed; /* runs deleted since the collector started */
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

/* The path of a job's timeline. The job's name must be valid. */
struct path retention_timeline(const char *directory, const char *job);

/* A timeline's file name without RETENTION_EXTENSION, in which it must end. */
struct path retention_name(const char *file);

/* Calls `visit` with the name of each store in the directory, without ".store". */
int retention_each_store(const char *directory, void (*visit)(void *context, const char *name),
                         void *context, struct error *err);

/* Takes in a sweep that has ended. Starts the next when it is due, or at once if the caller has set
 * `is_stale`. */
void retention_poll(struct retention *retention);

/* Waits for a sweep that is running, and frees the listings. */
void retention_close(struct retention *retention);

#endif
