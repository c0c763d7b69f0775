#include "merge/codec/protobuf_stream.h"

#include "base/array.h"

#define BLOCK_BYTES (64 << 10)
#define MAX_HEADING_BYTES ((size_t)2 * PROTOBUF_MAX_VARINT_BYTES)

int protobuf_stream_open(struct protobuf_stream *stream, const char *path, struct error *err)
{
    *stream = (struct protobuf_stream){0};
    if (!buffer_reserve(&stream->window, BLOCK_BYTES))
        return error_no_memory(err);
    return decompressor_open(path, &stream->bytes, err);
}

void protobuf_stream_close(struct protobuf_stream *stream)
{
    decompressor_close(stream->bytes);
    buffer_free(&stream->window);
}

struct protobuf protobuf_stream_peek(struct protobuf_stream *stream, size_t size_bytes)
{
    struct buffer *window = &stream->window;

    if (window->size - stream->at < size_bytes) {
        window->size -= stream->at;
        memmove(window->data, window->data + stream->at, window->size);
        stream->at = 0;
        for (size_t more = 1; more && window->size < size_bytes; window->size += more)
            more = buffer_reserve(window, BLOCK_BYTES)
                       ? decompressor_read(stream->bytes, window->data + window->size, BLOCK_BYTES)
                       : 0;
    }
    const uint8_t *start = (const uint8_t *)window->data + stream->at;

    return (struct protobuf){start, start + MIN(size_bytes, window->size - stream->at)};
}

static void advance(struct protobuf_stream *stream, size_t size_bytes)
{
    stream->at += size_bytes;
    stream->offset += (int64_t)size_bytes;
}

bool protobuf_stream_next(struct protobuf_stream *stream, int64_t end, struct protobuf_field *field)
{
    uint64_t left = (uint64_t)(end - stream->offset);
    size_t wanted = MIN(left, MAX_HEADING_BYTES);
    struct protobuf all = protobuf_stream_peek(stream, wanted), rest = all;

    if (!protobuf_next_heading(&rest, field)) {
        stream->ran_out |= protobuf_size(all) < wanted && (protobuf_size(all) || end != INT64_MAX);
        return false;
    }
    size_t size = (size_t)(rest.at - all.at);

    if (field->type == PROTOBUF_SIZED && field->number >= left - size + (end != INT64_MAX))
        return false;
    advance(stream, size);
    return true;
}

bool protobuf_stream_take(struct protobuf_stream *stream, struct protobuf_field *field)
{
    if (field->type != PROTOBUF_SIZED)
        return true;
    if (field->number > PROTOBUF_STREAM_MAX_FIELD_BYTES) {
        protobuf_stream_skip_to(stream, protobuf_stream_end_of(stream, field));
        return false;
    }
    field->bytes = protobuf_stream_peek(stream, field->number);
    advance(stream, protobuf_size(field->bytes));
    stream->ran_out |= protobuf_size(field->bytes) < field->number;
    return protobuf_size(field->bytes) == field->number;
}

void protobuf_stream_skip_to(struct protobuf_stream *stream, int64_t offset)
{
    while (stream->offset < offset && !stream->ran_out) {
        size_t size =
            protobuf_size(protobuf_stream_peek(stream, MIN(offset - stream->offset, BLOCK_BYTES)));

        advance(stream, size);
        stream->ran_out = !size;
    }
}
