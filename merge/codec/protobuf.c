#include "merge/codec/protobuf.h"

#include <endian.h>

#include "base/text.h"

#define REPLACEMENT_CHARACTER 0xfffd

static size_t put_varint(void *out, uint64_t value)
{
    uint8_t *bytes = out;
    size_t size = 0;

    for (; value >= 0x80; value >>= 7)
        bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size] = (uint8_t)value;
    return size + 1;
}

static void add_varint(struct buffer *out, uint64_t value)
{
    if (buffer_reserve(out, PROTOBUF_MAX_VARINT_BYTES))
        out->size += put_varint(out->data + out->size, value);
}

static uint64_t tag_of(int field, enum protobuf_type type)
{
    return (uint64_t)field << 3 | type;
}

void protobuf_add_number(struct buffer *out, int field, uint64_t value)
{
    add_varint(out, tag_of(field, PROTOBUF_VARINT));
    add_varint(out, value);
}

void protobuf_add_fixed64(struct buffer *out, int field, uint64_t value)
{
    uint64_t little = htole64(value);

    add_varint(out, tag_of(field, PROTOBUF_FIXED64));
    buffer_add(out, &little, sizeof(little));
}

void protobuf_add_real(struct buffer *out, int field, double value)
{
    uint64_t bits;

    memcpy(&bits, &value, sizeof(bits));
    protobuf_add_fixed64(out, field, bits);
}

void protobuf_add_heading(struct buffer *out, int field, uint64_t size_bytes)
{
    add_varint(out, tag_of(field, PROTOBUF_SIZED));
    add_varint(out, size_bytes);
}

uint64_t protobuf_sized_bytes(int field, uint64_t size_bytes)
{
    uint8_t ignored[PROTOBUF_MAX_VARINT_BYTES];
    size_t tag_bytes = put_varint(ignored, tag_of(field, PROTOBUF_SIZED));

    return tag_bytes + put_varint(ignored, size_bytes) + size_bytes;
}

void protobuf_add_bytes(struct buffer *out, int field, const void *bytes, size_t size_bytes)
{
    protobuf_add_heading(out, field, size_bytes);
    buffer_add(out, bytes, size_bytes);
}

void protobuf_add_text(struct buffer *out, int field, const char *text)
{
    size_t begun = protobuf_begin(out, field);
    char replacement[4];

    while (*text) {
        const char *run = text;

        for (size_t size; *text && (size = text_sequence_length(text));)
            text += size;
        buffer_add(out, run, (size_t)(text - run));
        if (!*text)
            break;
        buffer_add(out, replacement, text_encode_utf8(REPLACEMENT_CHARACTER, replacement));
        text++;
    }
    protobuf_end(out, begun);
}

size_t protobuf_begin(struct buffer *out, int field)
{
    protobuf_add_heading(out, field, 0);
    return out->size;
}

/* protobuf_begin() left one byte for the length, which is enough for most messages. A longer one is
 * moved to make room. */
void protobuf_end(struct buffer *out, size_t begun)
{
    if (!buffer_reserve(out, PROTOBUF_MAX_VARINT_BYTES) || out->failed)
        return;
    uint8_t heading[PROTOBUF_MAX_VARINT_BYTES];
    size_t size = out->size - begun, more = put_varint(heading, size) - 1;

    if (more)
        memmove(out->data + begun + more, out->data + begun, size);
    memcpy(out->data + begun - 1, heading, more + 1);
    out->size += more;
}

static bool take_varint(struct protobuf *wire, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && wire->at != wire->end; shift += 7) {
        *value |= (uint64_t)(*wire->at & 0x7f) << shift;
        if (*wire->at++ < 0x80)
            return true;
    }
    return false;
}

static bool take_fixed(struct protobuf *wire, size_t size_bytes, uint64_t *value)
{
    if (protobuf_size(*wire) < size_bytes)
        return false;
    *value = 0;
    memcpy(value, wire->at, size_bytes);
    *value = le64toh(*value);
    wire->at += size_bytes;
    return true;
}

bool protobuf_next_heading(struct protobuf *wire, struct protobuf_field *field)
{
    struct protobuf rest = *wire;
    uint64_t tag;

    if (!take_varint(&rest, &tag) || tag < 8 || tag > UINT32_MAX)
        return false;
    *field = (struct protobuf_field){.id = (uint32_t)(tag >> 3), .type = tag & 7};
    bool is_whole = false;

    if (field->type == PROTOBUF_VARINT || field->type == PROTOBUF_SIZED)
        is_whole = take_varint(&rest, &field->number);
    else if (field->type == PROTOBUF_FIXED64 || field->type == PROTOBUF_FIXED32)
        is_whole = take_fixed(&rest, field->type == PROTOBUF_FIXED64 ? 8 : 4, &field->number);
    if (is_whole)
        *wire = rest;
    return is_whole;
}

bool protobuf_next(struct protobuf *wire, struct protobuf_field *field)
{
    struct protobuf rest = *wire;

    if (!protobuf_next_heading(&rest, field))
        return false;
    if (field->type == PROTOBUF_SIZED) {
        if (field->number > protobuf_size(rest))
            return false;
        field->bytes = (struct protobuf){rest.at, rest.at + field->number};
        rest.at = field->bytes.end;
    }
    *wire = rest;
    return true;
}

struct protobuf_field protobuf_find(struct protobuf message, uint32_t id)
{
    for (struct protobuf_field field; protobuf_next(&message, &field);) {
        if (field.id == id)
            return field;
    }
    return (struct protobuf_field){0};
}

bool protobuf_is_whole(struct protobuf message)
{
    for (struct protobuf_field field; protobuf_next(&message, &field);)
        continue;
    return message.at == message.end;
}

bool protobuf_text_is(struct protobuf bytes, const char *text)
{
    return protobuf_size(bytes) == strlen(text) &&
           (!*text || !memcmp(bytes.at, text, strlen(text)));
}

double protobuf_real(const struct protobuf_field *field)
{
    double value;

    memcpy(&value, &field->number, sizeof(value));
    return value;
}
