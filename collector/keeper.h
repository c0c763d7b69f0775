/* Appends to a store and keeps it within its cap. Batches gather in memory, and are committed as a
 * group while the next gathers. After a failure it is blocked, and tries again until the disk takes
 * data. It trims for want of room only if the store alone fills the disk. */
#ifndef COLLECTOR_KEEPER_H
#define COLLECTOR_KEEPER_H

#include "collector/chore.h"
#include "collector/committer.h"

#define KEEPER_DEFAULT_CAP_BYTES (INT64_C(20) << 30)
#define KEEPER_MIN_CAP_BYTES (INT64_C(1) << 20)

/* All zeroes is closed. */
struct keeper {
    bool is_open;
    struct path directory;
    int64_t cap_bytes; /* 0 for none */
    int64_t segment_bytes;
    int64_t size_bytes;     /* of all segments */
    int64_t appended_bytes; /* since it was opened */
    struct segment_place end, synced;
    bool starts_file; /* the next group does, wherever `end` is */

    struct buffer gathered;
    struct committer *committer;
    struct commit commit;
    bool is_committing;

    bool is_blocked;
    struct error problem;
    int64_t wanted_bytes, retry_ns;
    int reserve_fd; /* room that is given up when the disk is full, since trimming needs some */

    struct chore trim;
    int64_t trim_to_bytes; /* 0 unless a trim is due or runs */
    uint32_t trimmed_at;   /* the segment that was the last when the latest began */
    bool said_over_cap;
};

/* The size of a store's segments. */
int64_t keeper_measure(const char *directory);

/* Makes sure that what the store holds is on the disk, and that it is read from there. */
int keeper_open(struct keeper *keeper, const char *directory, int64_t cap_bytes, struct error *err);

/* Waits for a trim that runs. What has not been committed is dropped. */
void keeper_close(struct keeper *keeper);

/* False if it is blocked, or out of memory. */
bool keeper_append(struct keeper *keeper, const struct buffer *batch);

/* Whether what has gathered must be committed before the next append, and whether that commit must
 * synchronise, since it fills a segment. */
bool keeper_is_full(const struct keeper *keeper);
bool keeper_ends_segment(const struct keeper *keeper);

/* Begins to write what has gathered. The last commit must have been finished. */
void keeper_commit(struct keeper *keeper, bool syncs);

/* Whether a commit is under way, so that finishing it would wait. */
bool keeper_is_busy(const struct keeper *keeper);

/* If it has failed, all that was appended since the last that synchronised is gone, and the keeper
 * is blocked. True if there is none. */
bool keeper_finish_commit(struct keeper *keeper);

/* Trims when that is due, and while it is blocked tries the disk again. */
void keeper_tend(struct keeper *keeper);

#endif
