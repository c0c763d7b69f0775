/* Appends to a store and keeps it within its cap. Batches gather in memory, and are committed as a
 * group while the next gathers. After a failure it is blocked, and tries again until the disk takes
 * data. It trims for want of room only if the store alone fills the disk. */
#ifndef COLLECTOR_JOB_STORE_WRITER_H
#define COLLECTOR_JOB_STORE_WRITER_H

#include "base/process/background_thread.h"
#include "collector/job/commit_thread.h"

#define STORE_WRITER_DEFAULT_CAP_BYTES (INT64_C(20) << 30)
#define STORE_WRITER_MIN_CAP_BYTES (INT64_C(1) << 20)

/* All zeroes is closed. */
struct store_writer {
    bool is_open;
    struct path directory;
    int64_t cap_bytes; /* 0 for none */
    int64_t segment_bytes;
    int64_t size_bytes;     /* of all segments */
    int64_t appended_bytes; /* since it was opened */
    struct segment_place end, synced;
    bool starts_file; /* the next group does, wherever `end` is */

    struct buffer gathered;
    struct commit_thread *committer;
    struct store_commit commit;
    bool is_committing;

    bool is_blocked;
    struct error problem;
    int64_t wanted_bytes, retry_ns;
    int reserve_fd; /* room that is given up when the disk is full, since trimming needs some */

    struct background_thread trim;
    int64_t trim_to_bytes; /* 0 unless a trim is due or runs */
    uint32_t trimmed_at;   /* the segment that was the last when the latest began */
    bool warned_over_cap;
};

/* The size of a store's segments. */
int64_t store_writer_measure(const char *directory);

/* Makes sure that what the store holds is on the disk, and that it is read from there. */
int store_writer_open(struct store_writer *writer, const char *directory, int64_t cap_bytes,
                      struct error *err);

/* Waits for a trim that runs. What has not been committed is dropped. */
void store_writer_close(struct store_writer *writer);

/* False if it is blocked, or out of memory. */
bool store_writer_append(struct store_writer *writer, const struct buffer *batch);

/* Whether what has gathered must be committed before the next append, and whether that commit must
 * synchronise, since it fills a segment. */
bool store_writer_is_full(const struct store_writer *writer);
bool store_writer_ends_segment(const struct store_writer *writer);

/* Begins to write what has gathered. The last commit must have been finished. */
void store_writer_commit(struct store_writer *writer, bool syncs);

/* Whether a commit is under way, so that finishing it would wait. */
bool store_writer_is_busy(const struct store_writer *writer);

/* If it has failed, all that was appended since the last that synchronised is gone, and the keeper
 * is blocked. True if there is none. */
bool store_writer_finish_commit(struct store_writer *writer);

/* Trims when that is due, and while it is blocked tries the disk again. */
void store_writer_poll(struct store_writer *writer);

#endif
