/* Reads the fields of a protobuf file of any size, whether it is plain, gzip or zstd. */
#ifndef MERGE_BINARY_STREAM_H
#define MERGE_BINARY_STREAM_H

#include "merge/binary/wire.h"
#include "merge/json/bytes.h"

/* A larger field that is needed whole is taken for damage. */
#define STREAM_MAX_FIELD_BYTES (80 << 20)

struct stream {
    struct bytes *bytes;
    struct buffer window;
    size_t at;
    int64_t offset;
    bool ran_out; /* the file ended inside a field */
};

/* Close it even if this fails. */
int stream_open(struct stream *stream, const char *path, struct error *err);
void stream_close(struct stream *stream);

/* Up to this many of the next bytes. They are valid until the next call. */
struct wire stream_peek(struct stream *stream, size_t size_bytes);

/* The next field of a message that ends at the offset `end`, or INT64_MAX for the file itself. It
 * stops before the contents of a WIRE_SIZED. False at the end, and at damage, which stays unread.
 */
bool stream_next(struct stream *stream, int64_t end, struct wire_field *field);

/* After that: where the field ends. */
static inline int64_t stream_end_of(const struct stream *stream, const struct wire_field *field)
{
    return stream->offset + (field->type == WIRE_SIZED ? (int64_t)field->number : 0);
}

/* After that: reads its contents, which are valid until the next call. If false, it has skipped
 * them. */
bool stream_take(struct stream *stream, struct wire_field *field);

void stream_skip_to(struct stream *stream, int64_t offset);

#endif
