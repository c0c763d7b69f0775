/* Appends batches to a job's store, and keeps that within --store-size. Batches gather in memory,
 * and a thread commits them as a group while the next group gathers.
 *
 * After a failed write the writer is blocked, and tests the disk until it takes data again. It
 * trims the store for lack of space only if the store alone fills the disk, never because other
 * files do. Call everything from one thread. */
#ifndef COLLECTOR_JOB_STORE_WRITER_H
#define COLLECTOR_JOB_STORE_WRITER_H

#include <semaphore.h>

#include "base/process/background_thread.h"
#include "store/segment.h"

#define STORE_WRITER_DEFAULT_CAP_BYTES (INT64_C(20) << 30)
#define STORE_WRITER_MIN_CAP_BYTES (INT64_C(1) << 20)

/* One group on its way to the disk. The commit thread owns all of it from `started` to `done`. */
struct store_commit {
    struct segment_writer *writer;
    struct buffer frames;
    bool syncs; /* sync these and all earlier frames to disk */
    bool stops_thread;

    struct segment_place end; /* moves only if the frames were written */
    int rc;
    struct error err;
};

/* All zeroes is a closed writer. Zero it before opening it again, and do not move it while open. */
struct store_writer {
    bool is_open;
    struct path directory;
    int64_t cap_bytes; /* 0 for none */
    int64_t segment_bytes;
    int64_t size_bytes;               /* of all segments */
    int64_t appended_bytes;           /* since it was opened */
    struct segment_place end, synced; /* of what has been written, and of what is on disk */
    bool starts_file;                 /* the next group starts a new segment, wherever `end` is */

    struct buffer gathered;
    pthread_t thread;
    sem_t started, done;
    struct store_commit commit;
    bool has_thread, is_committing;

    bool is_blocked;
    struct error problem;
    int64_t wanted_bytes, retry_ns;
    int reserve_fd; /* an unnamed file, freed when the disk fills so that a trim has room */

    struct background_thread trim;
    int64_t trim_to_bytes; /* 0 unless a trim is due or running */
    uint32_t trimmed_at;   /* the last segment when the latest trim began */
    bool warned_over_cap;
};

/* The total size of a store's segments. */
int64_t store_writer_measure(const char *directory);

/* Opens a store for appending. It first syncs the last segment and drops it from the page cache, so
 * that what is read afterwards is really on disk. Close the writer even on failure. */
int store_writer_open(struct store_writer *writer, const char *directory, int64_t cap_bytes,
                      struct error *err);

/* Waits for a running commit or trim, and trims once more if the store is over its cap. Batches
 * that have not been committed are dropped. */
void store_writer_close(struct store_writer *writer);

/* Adds a batch to the next group. False if the writer is blocked, or memory has run out. */
bool store_writer_append(struct store_writer *writer, const struct buffer *batch);

/* The first tells whether the group must be committed before the next append. The second tells
 * whether the group fills its segment, in which case its commit must sync. */
bool store_writer_is_full(struct store_writer *writer);
bool store_writer_ends_segment(const struct store_writer *writer);

/* Starts to write the group. The previous commit must have been finished. */
void store_writer_commit(struct store_writer *writer, bool syncs);

/* Whether a commit is still running, so that finishing it would wait. */
bool store_writer_is_busy(struct store_writer *writer);

/* Waits for the commit, if there is one. False if it failed: everything appended since the last
 * sync is then gone, and the writer is blocked. */
bool store_writer_finish_commit(struct store_writer *writer);

/* Starts a trim when one is due, and tests the disk again while the writer is blocked. */
void store_writer_poll(struct store_writer *writer);

#endif
