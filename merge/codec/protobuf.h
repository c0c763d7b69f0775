/* Protocol buffers' wire format, a field at a time. protobuf-c needs a whole message in memory, and
 * a trace is one message. */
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

/* Bytes that are not UTF-8 become U+FFFD, since parsers refuse a whole file for one. */
void protobuf_add_text(struct buffer *out, int field, const char *text);

/* The start of a field whose contents the caller adds, and the size of all that. */
void protobuf_add_heading(struct buffer *out, int field, uint64_t size_bytes);
uint64_t protobuf_sized_bytes(int field, uint64_t size_bytes);

/* These bracket a nested message. */
size_t protobuf_begin(struct buffer *out, int field);
void protobuf_end(struct buffer *out, size_t begun);

/* What is left to read of a message in memory. */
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

/* False at the end, and at a malformed field, which stays unread. */
bool protobuf_next(struct protobuf *wire, struct protobuf_field *field);

/* The same, but it stops before the contents of a PROTOBUF_SIZED, which need not be there. */
bool protobuf_next_heading(struct protobuf *wire, struct protobuf_field *field);

/* The first field with this id, or all zeroes. */
struct protobuf_field protobuf_find(struct protobuf message, uint32_t id);

bool protobuf_is_whole(struct protobuf message);
bool protobuf_text_is(struct protobuf bytes, const char *text);
double protobuf_real(const struct protobuf_field *field);

#endif
