/* How a batch's rows are encoded.
 *
 * Names, starts and durations are each a column of varints in three planes: the first byte of each
 * value, the second byte of those that have one, and all further bytes. In times the first is noise
 * and the others are not, so they compress better apart. A start is the difference from the row
 * before, and a duration that from the last of its name, both in zigzag. The rest is in runs. */
#ifndef STORE_PLANES_H
#define STORE_PLANES_H

#include "base/array.h"
#include "proto/message.h"

#define PLANE_COUNT 3
#define VARINT_MAX_BYTES 10

/* What Columns.runs holds for each run of rows that agree in these. */
enum run_value {
    RUN_ROWS,
    RUN_PROCESS, /* the position in Batch.processes */
    RUN_THREAD,
    RUN_KIND,    /* category * SHAPE_COUNT + shape */
    RUN_PRESENT, /* as in struct fields */
    RUN_VALUES,
};

/* Returns the end of what it wrote. */
static inline char *varint_put(char *at, uint64_t value)
{
    for (; value > 0x7f; value >>= 7)
        *at++ = (char)(value | 0x80);
    *at++ = (char)value;
    return at;
}

/* Protobuf's sint64. */
static inline uint64_t varint_zigzag(int64_t value)
{
    return (uint64_t)value << 1 ^ (value < 0 ? UINT64_MAX : 0);
}

static inline uint64_t varint_unzigzag(uint64_t bits)
{
    return bits >> 1 ^ -(bits & 1);
}

/* Moves the planes' ends on. Each must have room for VARINT_MAX_BYTES. */
static inline void planes_put(char *ends[PLANE_COUNT], uint64_t bits)
{
    /* Two without a branch, since the sizes of times cannot be predicted. */
    *ends[0]++ = (char)((bits & 0x7f) | (bits >> 7 ? 0x80 : 0));
    *ends[1] = (char)((bits >> 7 & 0x7f) | (bits >> 14 ? 0x80 : 0));
    ends[1] += bits >> 7 != 0;
    if (bits >> 14)
        ends[2] = varint_put(ends[2], bits >> 14);
}

/* All zeroes at a batch's start. Its size is part of the format. */
struct last_durations {
    uint32_t names[2048];
    int64_t ns[2048];
};

/* Where the name's last duration is kept, which is 0 if another name has taken its place. */
static inline int64_t *last_duration_of(struct last_durations *last, uint32_t name)
{
    size_t slot = name % ARRAY_LEN(last->names);

    if (last->names[slot] != name)
        last->ns[slot] = 0;
    last->names[slot] = name;
    return &last->ns[slot];
}

/* Unpacks a zstd-compressed message, which the caller frees with message_free(). NULL if it is
 * malformed or larger than `max_bytes`, or when out of memory. */
void *planes_decompress(const ProtobufCMessageDescriptor *type, ProtobufCBinaryData data,
                        size_t max_bytes);

/* Decodes a column of `rows` values. False if the planes hold fewer or more. */
bool planes_read(const ProtobufCBinaryData *planes, size_t plane_count, size_t rows,
                 uint64_t *values);

#endif
