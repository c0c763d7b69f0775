/* Protocol buffers' wire format, a field at a time. protobuf-c needs a whole message in memory, and
 * a trace is one message. */
#ifndef MERGE_BINARY_WIRE_H
#define MERGE_BINARY_WIRE_H

#include "base/buffer.h"

#define WIRE_MAX_VARINT_BYTES 10

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_SIZED = 2,
    WIRE_FIXED32 = 5,
};

void wire_add_number(struct buffer *out, int field, uint64_t value);
void wire_add_fixed64(struct buffer *out, int field, uint64_t value);
void wire_add_real(struct buffer *out, int field, double value);
void wire_add_bytes(struct buffer *out, int field, const void *bytes, size_t size_bytes);

/* Bytes that are not UTF-8 become U+FFFD, since parsers refuse a whole file for one. */
void wire_add_text(struct buffer *out, int field, const char *text);

/* The start of a field whose contents the caller adds, and the size of all that. */
void wire_add_heading(struct buffer *out, int field, uint64_t size_bytes);
uint64_t wire_sized_bytes(int field, uint64_t size_bytes);

/* These bracket a nested message. */
size_t wire_begin(struct buffer *out, int field);
void wire_end(struct buffer *out, size_t begun);

/* What is left to read of a message in memory. */
struct wire {
    const uint8_t *at, *end;
};

struct wire_field {
    uint32_t id;
    enum wire_type type;
    uint64_t number;   /* for WIRE_SIZED, the size */
    struct wire bytes; /* empty for the other types */
};

static inline size_t wire_size(struct wire wire)
{
    return (size_t)(wire.end - wire.at);
}

/* False at the end, and at a malformed field, which stays unread. */
bool wire_next(struct wire *wire, struct wire_field *field);

/* The same, but it stops before the contents of a WIRE_SIZED, which need not be there. */
bool wire_next_heading(struct wire *wire, struct wire_field *field);

/* The first field with this id, or all zeroes. */
struct wire_field wire_find(struct wire message, uint32_t id);

bool wire_is_whole(struct wire message);
bool wire_text_is(struct wire bytes, const char *text);
double wire_real(const struct wire_field *field);

#endif
