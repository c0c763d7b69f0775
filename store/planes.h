/* The encoding of a batch's rows, shared by the encoder and the reader.
 *
 * Names, start times and durations are each a column of varints, split into three byte planes: the
 * first byte of every value, the second byte of those that have one, and all further bytes. In
 * times, the first byte is noise and the others are not, so they compress better separately.
 *
 * A start is stored as the difference from the previous row's, and a duration as the difference
 * from the last one with the same name, both zigzag-encoded. Process, thread, kind and the set of
 * fields are run-length encoded. */
#ifndef STORE_PLANES_H
#define STORE_PLANES_H

#include "base/array.h"
#include "proto/message.h"

#define PLANE_COUNT 3
#define VARINT_MAX_BYTES 10

/* The values that Columns.runs holds for each run of consecutive rows that agree in them. */
enum run_value {
    RUN_ROWS,
    RUN_PROCESS, /* an index into Batch.processes */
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

/* Zigzag encoding, as in protobuf's sint64. */
static inline uint64_t varint_zigzag(int64_t value)
{
    return (uint64_t)value << 1 ^ (value < 0 ? UINT64_MAX : 0);
}

static inline uint64_t varint_unzigzag(uint64_t bits)
{
    return bits >> 1 ^ -(bits & 1);
}

/* Appends a value, and advances the planes' ends. Each plane must have room for
 * VARINT_MAX_BYTES. */
static inline void planes_put(char *ends[PLANE_COUNT], uint64_t bits)
{
    /* The first two bytes are written without a branch, since the sizes of times are
     * unpredictable. */
    *ends[0]++ = (char)((bits & 0x7f) | (bits >> 7 ? 0x80 : 0));
    *ends[1] = (char)((bits >> 7 & 0x7f) | (bits >> 14 ? 0x80 : 0));
    ends[1] += bits >> 7 != 0;
    if (bits >> 14)
        ends[2] = varint_put(ends[2], bits >> 14);
}

/* The last duration of each name. All zeroes at the start of a batch. The table's size is part of
 * the format. */
struct last_durations {
    uint32_t names[2048];
    int64_t ns[2048];
};

/* The slot with the name's last duration. It is reset to 0 if another name has used it since. */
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

/* Decodes a column of `rows` values. False if the planes hold fewer or more than that. */
bool planes_read(const ProtobufCBinaryData *planes, size_t plane_count, size_t rows,
                 uint64_t *values);

#endif
