#include "merge/binary/stream.h"

#include "base/array.h"

#define BLOCK_BYTES (64 << 10)
#define MAX_HEADING_BYTES ((size_t)2 * WIRE_MAX_VARINT_BYTES)

int stream_open(struct stream *stream, const char *path, struct error *err)
{
    *stream = (struct stream){0};
    if (!buffer_reserve(&stream->window, BLOCK_BYTES))
        return error_no_memory(err);
    return bytes_open(path, &stream->bytes, err);
}

void stream_close(struct stream *stream)
{
    bytes_close(stream->bytes);
    buffer_free(&stream->window);
}

struct wire stream_peek(struct stream *stream, size_t size_bytes)
{
    struct buffer *window = &stream->window;

    if (window->size - stream->at < size_bytes) {
        window->size -= stream->at;
        memmove(window->data, window->data + stream->at, window->size);
        stream->at = 0;
        for (size_t more = 1; more && window->size < size_bytes; window->size += more)
            more = buffer_reserve(window, BLOCK_BYTES)
                       ? bytes_read(stream->bytes, window->data + window->size, BLOCK_BYTES)
                       : 0;
    }
    const uint8_t *start = (const uint8_t *)window->data + stream->at;

    return (struct wire){start, start + MIN(size_bytes, window->size - stream->at)};
}

static void advance(struct stream *stream, size_t size_bytes)
{
    stream->at += size_bytes;
    stream->offset += (int64_t)size_bytes;
}

bool stream_next(struct stream *stream, int64_t end, struct wire_field *field)
{
    uint64_t left = (uint64_t)(end - stream->offset);
    size_t wanted = MIN(left, MAX_HEADING_BYTES);
    struct wire all = stream_peek(stream, wanted), rest = all;

    if (!wire_next_heading(&rest, field)) {
        stream->ran_out |= wire_size(all) < wanted && (wire_size(all) || end != INT64_MAX);
        return false;
    }
    size_t size = (size_t)(rest.at - all.at);

    if (field->type == WIRE_SIZED && field->number >= left - size + (end != INT64_MAX))
        return false;
    advance(stream, size);
    return true;
}

bool stream_take(struct stream *stream, struct wire_field *field)
{
    if (field->type != WIRE_SIZED)
        return true;
    if (field->number > STREAM_MAX_FIELD_BYTES) {
        stream_skip_to(stream, stream_end_of(stream, field));
        return false;
    }
    field->bytes = stream_peek(stream, field->number);
    advance(stream, wire_size(field->bytes));
    stream->ran_out |= wire_size(field->bytes) < field->number;
    return wire_size(field->bytes) == field->number;
}

void stream_skip_to(struct stream *stream, int64_t offset)
{
    while (stream->offset < offset && !stream->ran_out) {
        size_t size = wire_size(stream_peek(stream, MIN(offset - stream->offset, BLOCK_BYTES)));

        advance(stream, size);
        stream->ran_out = !size;
    }
}
