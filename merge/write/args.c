#include "merge/write/args.h"

#include <math.h>

#include "base/text.h"

static void add_id(struct buffer *out, uint64_t id)
{
    char text[18] = {[0] = '"', [17] = '"'};

    for (int i = 16; i > 0; i--, id >>= 4)
        text[i] = "0123456789abcdef"[id & 15];
    buffer_add(out, text, sizeof(text));
}

void args_add_real(struct buffer *out, int64_t bits)
{
    double value;

    memcpy(&value, &bits, sizeof(value));
    buffer_printf(out, isfinite(value) ? "%.17g" : "\"%g\"", value);
}

static void add_triple(struct buffer *out, uint64_t triple)
{
    buffer_add_char(out, '[');
    buffer_add_int(out, (int64_t)(triple & 0xffffffff));
    buffer_add_char(out, ',');
    buffer_add_int(out, (int64_t)(triple >> 32 & 0xffff));
    buffer_add_char(out, ',');
    buffer_add_int(out, (int64_t)(triple >> 48));
    buffer_add_char(out, ']');
}

static void add_kept(struct buffer *out, const struct trace *trace, int64_t offset)
{
    size_t size;
    const char *text = scratch_get_sized(trace->texts, offset, &size);

    buffer_add(out, text, size);
}

static void add_value(struct buffer *out, const struct trace *trace, enum field_type type,
                      int64_t value)
{
    switch (type) {
    case TYPE_INT:
        buffer_add_int(out, value);
        break;
    case TYPE_FLAG:
        buffer_add_string(out, "true");
        break;
    case TYPE_ID:
        add_id(out, (uint64_t)value);
        break;
    case TYPE_NAME:
        text_add_json(out, trace_name(trace, (uint64_t)value));
        break;
    case TYPE_REAL:
        args_add_real(out, value);
        break;
    case TYPE_TRIPLE:
        add_triple(out, (uint64_t)value);
        break;
    case TYPE_OP:
        text_add_json(out, op_name(value));
        break;
    case TYPE_ARGS:
        add_kept(out, trace, value);
        break;
    }
}

void args_add(struct buffer *out, const struct trace *trace, const struct fields *fields)
{
    char before = '{';

    if (!fields->present)
        return;
    buffer_add_string(out, ",\"args\":");
    FIELDS_EACH (field, fields->present) {
        buffer_add_char(out, before);
        if (field != FIELD_ARGS) {
            buffer_add_char(out, '"');
            buffer_add_string(out, field_key(field));
            buffer_add_string(out, "\":");
        }
        add_value(out, trace, field_type(field), fields->value[field]);
        before = ',';
    }
    buffer_add_char(out, '}');
}
