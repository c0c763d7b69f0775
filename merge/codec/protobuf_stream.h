/* Reads the fields of a protobuf file of any size, whether it is plain, gzip or zstd. */
#ifndef MERGE_CODEC_PROTOBUF_STREAM_H
#define MERGE_CODEC_PROTOBUF_STREAM_H

#include "merge/codec/decompress.h"
#include "merge/codec/protobuf.h"

/* A larger field that is needed whole is taken for damage. */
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

/* Up to this many of the next bytes. They are valid until the next call. */
struct protobuf protobuf_stream_peek(struct protobuf_stream *stream, size_t size_bytes);

/* The next field of a message that ends at the offset `end`, or INT64_MAX for the file itself. It
 * stops before the contents of a PROTOBUF_SIZED. False at the end, and at damage, which stays
 * unread.
 */
bool protobuf_stream_next(struct protobuf_stream *stream, int64_t end,
                          struct protobuf_field *field);

/* After that: where the field ends. */
static inline int64_t protobuf_stream_end_of(const struct protobuf_stream *stream,
                                             const struct protobuf_field *field)
{
    return stream->offset + (field->type == PROTOBUF_SIZED ? (int64_t)field->number : 0);
}

/* After that: reads its contents, which are valid until the next call. If false, it has skipped
 * them. */
bool protobuf_stream_take(struct protobuf_stream *stream, struct protobuf_field *field);

void protobuf_stream_skip_to(struct protobuf_stream *stream, int64_t offset);

#endif
