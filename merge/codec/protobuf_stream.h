/* Streams the fields of a protobuf file of any size, which may be plain, gzip or zstd. */
#ifndef MERGE_CODEC_PROTOBUF_STREAM_H
#define MERGE_CODEC_PROTOBUF_STREAM_H

#include "merge/codec/decompress.h"
#include "merge/codec/protobuf.h"

/* protobuf_stream_take() treats a larger field as damage. */
#define PROTOBUF_STREAM_MAX_FIELD_BYTES (80 << 20)

struct protobuf_stream {
    struct decompressor *bytes;
    struct buffer window;
    size_t at;
    int64_t offset;
    bool ran_out; /* the file ended inside a field */
};

/* Close it even if this fails. */
int protobuf_stream_open(struct protobuf_stream *stream, const char *path, struct error *err);
void protobuf_stream_close(struct protobuf_stream *stream);

/* Returns up to this many of the next bytes, without consuming them. They are valid until the next
 * call. */
struct protobuf protobuf_stream_peek(struct protobuf_stream *stream, size_t size_bytes);

/* Reads the next field of a message that ends at the offset `end`, which is INT64_MAX for the file
 * itself. It stops before the contents of a PROTOBUF_SIZED field. Returns false at the end, and at
 * damage, which it leaves unread. */
bool protobuf_stream_next(struct protobuf_stream *stream, int64_t end,
                          struct protobuf_field *field);

/* After that: returns the offset at which the field ends. */
static inline int64_t protobuf_stream_end_of(const struct protobuf_stream *stream,
                                             const struct protobuf_field *field)
{
    return stream->offset + (field->type == PROTOBUF_SIZED ? (int64_t)field->number : 0);
}

/* After that: reads the field's contents into field->bytes, which are valid until the next call. If
 * they are too large or truncated, it skips them and returns false. */
bool protobuf_stream_take(struct protobuf_stream *stream, struct protobuf_field *field);

void protobuf_stream_skip_to(struct protobuf_stream *stream, int64_t offset);

#endif
