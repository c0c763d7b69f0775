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

int to_json_open(const char *path, size_t state_bytes, bool (*produce)(struct to_json *),
                 void (*release)(struct to_json *), struct to_json **out, struct error *err)
{
    if (!(*out = calloc(1, state_bytes)))
        return error_no_memory(err);
    **out = (struct to_json){.produce = produce, .release = release};
    buffer_add_char(&(*out)->text, '{');
    return protobuf_stream_open(&(*out)->stream, path, err);
}

void to_json_close(struct to_json *conv)
{
    if (!conv)
        return;
    conv->release(conv);
    protobuf_stream_close(&conv->stream);
    buffer_free(&conv->text);
    free(conv);
}

size_t to_json_read(struct to_json *conv, void *out, size_t capacity)
{
    struct buffer *text = &conv->text;

    if (conv->at == text->size) {
        conv->at = text->size = 0;
        while (!conv->ended && !text->failed && text->size < capacity)
            conv->ended = !conv->produce(conv);
    }
    text->failed |= conv->stream.window.failed;
    size_t size = text->failed ? 0 : MIN(capacity, text->size - conv->at);

    if (size)
        memcpy(out, text->data + conv->at, size);
    conv->at += size;
    return size;
}

void to_json_skip(struct to_json *conv, int64_t offset)
{
    if (!conv->stream.ran_out && !conv->skipped++)
        conv->first_skipped_offset = offset;
}

void to_json_end_file(struct to_json *conv)
{
    struct protobuf_stream *stream = &conv->stream;

    if (protobuf_size(protobuf_stream_peek(stream, 1)))
        to_json_skip(conv, stream->offset);
    conv->fault = decompressor_fault(stream->bytes);
    if (!conv->fault && stream->ran_out)
        conv->fault = DECOMPRESSOR_CUT_SHORT;
    conv->fault_offset = stream->offset;
}

struct buffer *to_json_start_entry(struct to_json *conv)
{
    buffer_add_string(&conv->text, conv->has_entries ? "," : "\"traceEvents\":[");
    conv->has_entries = true;
    return &conv->text;
}

void to_json_end_entries(struct to_json *conv)
{
    if (!conv->has_entries)
        to_json_start_entry(conv);
    buffer_add_char(&conv->text, ']');
}

void to_json_add_naming(struct to_json *conv, int64_t pid, const int64_t *tid, struct protobuf name)
{
    struct buffer *out = to_json_start_entry(conv);
    long long number = tid ? *tid : 0;

    buffer_printf(
        out, "{\"ph\":\"M\",\"name\":\"%s_name\",\"pid\":%lld,\"tid\":%lld,\"args\":{\"name\":",
        tid ? "thread" : "process", (long long)pid, number);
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

/* Uses 15 digits if they give the same number back, and never writes what looks like an integer. */
void to_json_add_real(struct buffer *out, double value)
{
    char text[32];

    snprintf(text, sizeof(text), "%.15g", value);
    if (strtod(text, NULL) != value)
        snprintf(text, sizeof(text), "%.17g", value);
    if (isfinite(value))
        buffer_printf(out, "%s%s", text, strpbrk(text, ".e") ? "" : ".0");
    else
        buffer_printf(out, "\"%s\"", text);
}

void to_json_add_time(struct buffer *out, const char *key, int64_t time_ns)
{
    buffer_add_string(out, ",\"");
    buffer_add_string(out, key);
    buffer_add_string(out, "\":");
    buffer_add_int(out, time_ns);
    buffer_add_string(out, "e-3");
}
