/* Appends to a store and keeps it within its cap. After a failure it is blocked, makes what room it
 * can, and tries again until the disk takes data. */
#ifndef COLLECTOR_KEEPER_H
#define COLLECTOR_KEEPER_H

#include "collector/chore.h"
#include "store/segment.h"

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
    struct segment_writer *writer;
    struct segment_place end, synced;

    bool is_blocked;
    struct error problem;
    int64_t wanted_bytes, retry_ns;
    int reserve_fd; /* room that is given up when the disk is full, since trimming needs some */

    struct chore trim;
    int64_t trim_to_bytes; /* 0 unless a trim is due or runs */
    uint32_t trimmed_at;   /* the segment that was the last when the latest began */
};

/* Makes sure that what the store holds is on the disk, and that it is read from there. */
int keeper_open(struct keeper *keeper, const char *directory, int64_t cap_bytes, struct error *err);

/* Waits for a trim that runs. */
void keeper_close(struct keeper *keeper);

/* False if it is blocked, or becomes so. Earlier batches can still be synchronised. */
bool keeper_append(struct keeper *keeper, const struct buffer *batch);

/* If so, call keeper_sync() before the next append. */
bool keeper_segment_is_full(const struct keeper *keeper);

/* If this fails, all that was appended since it last succeeded is gone, and it is blocked. */
bool keeper_sync(struct keeper *keeper);

/* Trims when that is due, and while it is blocked tries the disk again. */
void keeper_tend(struct keeper *keeper);

#endif
