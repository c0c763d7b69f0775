#include "merge/binary/wire.h"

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
    if (buffer_reserve(out, WIRE_MAX_VARINT_BYTES))
        out->size += put_varint(out->data + out->size, value);
}

static uint64_t tag_of(int field, enum wire_type type)
{
    return (uint64_t)field << 3 | type;
}

void wire_add_number(struct buffer *out, int field, uint64_t value)
{
    add_varint(out, tag_of(field, WIRE_VARINT));
    add_varint(out, value);
}

void wire_add_fixed64(struct buffer *out, int field, uint64_t value)
{
    uint64_t little = htole64(value);

    add_varint(out, tag_of(field, WIRE_FIXED64));
    buffer_add(out, &little, sizeof(little));
}

void wire_add_real(struct buffer *out, int field, double value)
{
    uint64_t bits;

    memcpy(&bits, &value, sizeof(bits));
    wire_add_fixed64(out, field, bits);
}

void wire_add_heading(struct buffer *out, int field, uint64_t size_bytes)
{
    add_varint(out, tag_of(field, WIRE_SIZED));
    add_varint(out, size_bytes);
}

uint64_t wire_sized_bytes(int field, uint64_t size_bytes)
{
    uint8_t ignored[WIRE_MAX_VARINT_BYTES];
    size_t tag_bytes = put_varint(ignored, tag_of(field, WIRE_SIZED));

    return tag_bytes + put_varint(ignored, size_bytes) + size_bytes;
}

void wire_add_bytes(struct buffer *out, int field, const void *bytes, size_t size_bytes)
{
    wire_add_heading(out, field, size_bytes);
    buffer_add(out, bytes, size_bytes);
}

void wire_add_text(struct buffer *out, int field, const char *text)
{
    size_t begun = wire_begin(out, field);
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
    wire_end(out, begun);
}

size_t wire_begin(struct buffer *out, int field)
{
    wire_add_heading(out, field, 0);
    return out->size;
}

/* Most messages are small enough for the one byte that was left for their size. */
void wire_end(struct buffer *out, size_t begun)
{
    if (!buffer_reserve(out, WIRE_MAX_VARINT_BYTES) || out->failed)
        return;
    uint8_t heading[WIRE_MAX_VARINT_BYTES];
    size_t size = out->size - begun, more = put_varint(heading, size) - 1;

    if (more)
        memmove(out->data + begun + more, out->data + begun, size);
    memcpy(out->data + begun - 1, heading, more + 1);
    out->size += more;
}

static bool take_varint(struct wire *wire, uint64_t *value)
{
    *value = 0;
    for (int shift = 0; shift < 64 && wire->at != wire->end; shift += 7) {
        *value |= (uint64_t)(*wire->at & 0x7f) << shift;
        if (*wire->at++ < 0x80)
            return true;
    }
    return false;
}

static bool take_fixed(struct wire *wire, size_t size_bytes, uint64_t *value)
{
    if (wire_size(*wire) < size_bytes)
        return false;
    *value = 0;
    memcpy(value, wire->at, size_bytes);
    *value = le64toh(*value);
    wire->at += size_bytes;
    return true;
}

bool wire_next_heading(struct wire *wire, struct wire_field *field)
{
    struct wire rest = *wire;
    uint64_t tag;

    if (!take_varint(&rest, &tag) || tag < 8 || tag > UINT32_MAX)
        return false;
    *field = (struct wire_field){.id = (uint32_t)(tag >> 3), .type = tag & 7};
    bool is_whole =
        field->type == WIRE_VARINT || field->type == WIRE_SIZED
            ? take_varint(&rest, &field->number)
            : (field->type == WIRE_FIXED64 || field->type == WIRE_FIXED32) &&
                  take_fixed(&rest, field->type == WIRE_FIXED64 ? 8 : 4, &field->number);

    if (is_whole)
        *wire = rest;
    return is_whole;
}

bool wire_next(struct wire *wire, struct wire_field *field)
{
    struct wire rest = *wire;

    if (!wire_next_heading(&rest, field))
        return false;
    if (field->type == WIRE_SIZED) {
        if (field->number > wire_size(rest))
            return false;
        field->bytes = (struct wire){rest.at, rest.at + field->number};
        rest.at = field->bytes.end;
    }
    *wire = rest;
    return true;
}

struct wire_field wire_find(struct wire message, uint32_t id)
{
    for (struct wire_field field; wire_next(&message, &field);) {
        if (field.id == id)
            return field;
    }
    return (struct wire_field){0};
}

bool wire_is_whole(struct wire message)
{
    for (struct wire_field field; wire_next(&message, &field);)
        continue;
    return message.at == message.end;
}

bool wire_text_is(struct wire bytes, const char *text)
{
    return wire_size(bytes) == strlen(text) && (!*text || !memcmp(bytes.at, text, strlen(text)));
}

double wire_real(const struct wire_field *field)
{
    double value;

    memcpy(&value, &field->number, sizeof(value));
    return value;
}
