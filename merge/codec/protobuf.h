/* Writes and reads the protobuf wire format, one field at a time. protobuf-c needs a whole message
 * in memory, and a whole trace is one message. */
#ifndef MERGE_CODEC_PROTOBUF_H
#define MERGE_CODEC_PROTOBUF_H

#include "base/buffer.h"

#define PROTOBUF_MAX_VARINT_BYTES 10

enum protobuf_type {
    PROTOBUF_VARINT = 0,
    PROTOBUF_FIXED64 = 1,
    PROTOBUF_SIZED = 2,
    PROTOBUF_FIXED32 = 5,
};

void protobuf_add_number(struct buffer *out, int field, uint64_t value);
void protobuf_add_fixed64(struct buffer *out, int field, uint64_t value);
void protobuf_add_real(struct buffer *out, int field, double value);
void protobuf_add_bytes(struct buffer *out, int field, const void *bytes, size_t size_bytes);

/* Replaces bytes that are not UTF-8 with U+FFFD, since parsers refuse a whole file for one of
 * them. */
void protobuf_add_text(struct buffer *out, int field, const char *text);

/* The first appends the tag and length of a field whose contents the caller then appends. The
 * second returns the total size of such a field. */
void protobuf_add_heading(struct buffer *out, int field, uint64_t size_bytes);
uint64_t protobuf_sized_bytes(int field, uint64_t size_bytes);

/* These bracket a nested message. Pass the result of the first to the second. */
size_t protobuf_begin(struct buffer *out, int field);
void protobuf_end(struct buffer *out, size_t begun);

/* The unread part of a message in memory. */
struct protobuf {
    const uint8_t *at, *end;
};

struct protobuf_field {
    uint32_t id;
    enum protobuf_type type;
    uint64_t number;       /* for PROTOBUF_SIZED, the size */
    struct protobuf bytes; /* empty for the other types */
};

static inline size_t protobuf_size(struct protobuf wire)
{
    return (size_t)(wire.end - wire.at);
}

/* Reads the next field. Returns false at the end, and at a malformed field, which it leaves
 * unread. */
bool protobuf_next(struct protobuf *wire, struct protobuf_field *field);

/* The same, but it stops before the contents of a PROTOBUF_SIZED field, which need not be in
 * memory. */
bool protobuf_next_heading(struct protobuf *wire, struct protobuf_field *field);

/* Returns the first field with this id, or all zeroes. */
struct protobuf_field protobuf_find(struct protobuf message, uint32_t id);

/* Whether the message consists of well-formed fields only. */
bool protobuf_is_whole(struct protobuf message);
bool protobuf_text_is(struct protobuf bytes, const char *text);
double protobuf_real(const struct protobuf_field *field);

#endif
