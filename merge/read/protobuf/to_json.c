#include "merge/read/protobuf/to_json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/text.h"

#define HEAD_BYTES 128

struct protobuf to_json_first_field(const char *head, size_t size_bytes)
{
    struct protobuf wire = {(const uint8_t *)head, (const uint8_t *)head + size_bytes};
    struct protobuf_field field;
    bool is_there =
        protobuf_next_heading(&wire, &field) && field.id == 1 && field.type == PROTOBUF_SIZED;

    wire.end = wire.at + (is_there ? MIN(protobuf_size(wire), HEAD_BYTES) : 0);
    return wire;
}

int to_json_start(struct to_json *translation, const char *path, struct error *err)
{
    buffer_add_char(&translation->text, '{');
    return protobuf_stream_open(&translation->stream, path, err);
}

void to_json_close(struct to_json *translation)
{
    if (!translation)
        return;
    translation->release(translation);
    protobuf_stream_close(&translation->stream);
    buffer_free(&translation->text);
    free(translation);
}

size_t to_json_read(struct to_json *translation, void *out, size_t capacity)
{
    struct buffer *text = &translation->text;

    if (translation->at == text->size) {
        translation->at = text->size = 0;
        while (!translation->ended && !text->failed && text->size < capacity)
            translation->ended = !translation->produce(translation);
    }
    text->failed |= translation->stream.window.failed;
    size_t size = text->failed ? 0 : MIN(capacity, text->size - translation->at);

    if (size)
        memcpy(out, text->data + translation->at, size);
    translation->at += size;
    return size;
}

void to_json_skip(struct to_json *translation, int64_t offset)
{
    if (!translation->stream.ran_out && !translation->skipped++)
        translation->first_skipped_offset = offset;
}

void to_json_end_file(struct to_json *translation)
{
    struct protobuf_stream *stream = &translation->stream;

    if (protobuf_size(protobuf_stream_peek(stream, 1)))
        to_json_skip(translation, stream->offset);
    translation->fault = decompressor_fault(stream->bytes);
    if (!translation->fault && stream->ran_out)
        translation->fault = DECOMPRESSOR_CUT_SHORT;
    translation->fault_offset = stream->offset;
}

struct buffer *to_json_start_entry(struct to_json *translation)
{
    buffer_add_string(&translation->text, translation->has_entries ? "," : "\"traceEvents\":[");
    translation->has_entries = true;
    return &translation->text;
}

void to_json_end_entries(struct to_json *translation)
{
    if (!translation->has_entries)
        to_json_start_entry(translation);
    buffer_add_char(&translation->text, ']');
}

void to_json_add_naming(struct to_json *translation, int64_t pid, const int64_t *tid,
                        struct protobuf name)
{
    struct buffer *out = to_json_start_entry(translation);

    buffer_printf(
        out, "{\"ph\":\"M\",\"name\":\"%s_name\",\"pid\":%lld,\"tid\":%lld,\"args\":{\"name\":",
        tid ? "thread" : "process", (long long)pid, (long long)(tid ? *tid : 0));
    to_json_add_string(out, name);
    buffer_add_string(out, "}}");
}

void to_json_add_string(struct buffer *out, struct protobuf text)
{
    struct buffer copy = {0};

    buffer_add(&copy, text.at, protobuf_size(text));
    text_add_json(out, buffer_string(&copy));
    out->failed |= copy.failed;
    buffer_free(&copy);
}

/* With as few digits as give the same number, and so that it stays no integer. */
void to_json_add_real(struct buffer *out, double value)
{
    char text[32];

    snprintf(text, sizeof(text), "%.15g", value);
    if (strtod(text, NULL) != value)
        snprintf(text, sizeof(text), "%.17g", value);
    buffer_printf(out, !isfinite(value) ? "\"%s\"" : strpbrk(text, ".e") ? "%s" : "%s.0", text);
}

void to_json_add_time(struct buffer *out, const char *key, int64_t time_ns)
{
    buffer_add_string(out, ",\"");
    buffer_add_string(out, key);
    buffer_add_string(out, "\":");
    buffer_add_int(out, time_ns);
    buffer_add_string(out, "e-3");
}
