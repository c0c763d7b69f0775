#include "merge/write/args.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "merge/codec/put.h"

#define MAX_KEY_BYTES 31
#define OPENING ",\"args\":{"

/* Each key with its quotes and colon. They are padded, since copying a fixed size needs no call. */
static const struct padded_key {
    char text[MAX_KEY_BYTES];
    uint8_t size_bytes;
    enum field_type type;
} keys[] = {
#define X(id, key, type) {"\"" key "\":", sizeof(key) + 2, TYPE_##type},
    FIELD_TABLE(X)
#undef X
};

static void add_id(struct buffer *out, uint64_t id)
{
    char text[18] = {[0] = '"', [17] = '"'};

    for (int i = 16; i > 0; i--, id >>= 4)
        text[i] = "0123456789abcdef"[id & 15];
    buffer_add(out, text, sizeof(text));
}

static double real_of(int64_t bits)
{
    double value;

    memcpy(&value, &bits, sizeof(value));
    return value;
}

void args_add_real(struct buffer *out, double value)
{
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

const char *args_find_kept(const struct trace *trace, const struct fields *fields,
                           size_t *size_bytes)
{
    *size_bytes = 0;
    return fields_has(fields, FIELD_ARGS)
               ? spill_buffer_get_sized(trace->texts, fields->value[FIELD_ARGS], size_bytes)
               : NULL;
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
        args_add_real(out, real_of(value));
        break;
    case TYPE_TRIPLE:
        add_triple(out, (uint64_t)value);
        break;
    case TYPE_OP:
        text_add_json(out, op_name(value));
        break;
    case TYPE_ARGS:
        break;
    }
}

void args_add(struct buffer *out, const struct trace *trace, const struct fields *fields,
              const char *kept, size_t kept_bytes, const char *stream_key, struct args_marks *marks)
{
    bool is_later = false;

    FIELDS_EACH (field, fields) {
        const struct padded_key *key = &keys[field];
        int64_t value = fields->value[field];

        if (!buffer_reserve(out, sizeof(OPENING) + MAX_KEY_BYTES + PUT_MAX_NUMBER_BYTES))
            return;
        if (marks)
            hinted_text_mark(marks->out, out->size, &marks->last[is_later][field]);
        char *at = is_later ? PUT(put_start(out), ",") : PUT(put_start(out), OPENING);

        is_later = true;
        put_end(out, at);
        if (field == FIELD_ARGS) {
            buffer_add(out, kept, kept_bytes);
        } else if (field == FIELD_STREAM && stream_key) {
            buffer_printf(out, "\"%s\":%lld", stream_key, (long long)value);
        } else {
            at = (char *)memcpy(at, key->text, MAX_KEY_BYTES) + key->size_bytes;
            put_end(out, key->type == TYPE_INT ? put_int(at, value) : at);
            if (key->type != TYPE_INT)
                add_value(out, trace, key->type, value);
        }
    }
    if (is_later)
        buffer_add_char(out, '}');
}

void args_walk_free(struct args_walk *walk)
{
    free(walk->scan.values.items);
    buffer_free(&walk->kept);
    buffer_free(&walk->key);
    buffer_free(&walk->text);
}

void args_walk_start(struct args_walk *walk, const struct trace *trace, const struct fields *fields)
{
    walk->trace = trace;
    walk->fields = fields;
    walk->left = fields->present & ~FIELD_BIT(FIELD_ARGS);
    walk->field = 0;
    walk->object = NULL;
    if (fields_has(fields, FIELD_ARGS)) {
        size_t size_bytes;
        const char *kept = args_find_kept(trace, fields, &size_bytes);

        walk->object = json_scan_members(&walk->scan, &walk->kept, kept, size_bytes, 1);
        walk->failed |= !walk->object && walk->scan.fault == JSON_NO_MEMORY;
    }
    walk->member = json_first(walk->object);
}

static void take_field(struct args_walk *walk, enum field field, struct argument *argument)
{
    int64_t value = walk->fields->value[field];
    enum field_type type = field_type(field);

    *argument = (struct argument){field_key(field), ARGUMENT_TEXT, value, real_of(value), NULL};
    if (type == TYPE_INT || type == TYPE_REAL) {
        argument->type = type == TYPE_INT ? ARGUMENT_INTEGER : ARGUMENT_REAL;
    } else if (type == TYPE_NAME || type == TYPE_OP) {
        argument->text =
            type == TYPE_OP ? op_name(value) : trace_name(walk->trace, (uint64_t)value);
    } else if (type == TYPE_ID) {
        buffer_printf(&walk->text, "%016llx", (unsigned long long)value);
    } else {
        argument->type = ARGUMENT_JSON;
        add_value(&walk->text, walk->trace, type, value);
    }
}

/* An integer that exceeds 64 bits is not one. It stays JSON, so that it keeps its digits. */
static bool is_real(const struct json_value *value)
{
    return value->type == JSON_NUMBER && strcspn(value->text, ".eE") < value->size &&
           isfinite(strtod(value->text, NULL));
}

static void take_member(struct args_walk *walk, const struct json_value *member,
                        struct argument *argument)
{
    struct json_value key = json_key_of(member);

    *argument = (struct argument){json_text(&walk->key, &key), .type = ARGUMENT_JSON};
    if (json_integer(member, &argument->integer)) {
        argument->type = ARGUMENT_INTEGER;
    } else if (is_real(member)) {
        argument->type = ARGUMENT_REAL;
        argument->real = strtod(member->text, NULL);
    } else if (member->type == JSON_STRING) {
        argument->type = ARGUMENT_TEXT;
        json_add_text(&walk->text, member);
    } else {
        json_add_value(&walk->text, member);
    }
}

bool args_walk_next(struct args_walk *walk, struct argument *argument)
{
    walk->text.size = 0;
    if (fields_next(walk->fields, &walk->left, &walk->field)) {
        take_field(walk, walk->field, argument);
    } else if (walk->member) {
        take_member(walk, walk->member, argument);
        walk->member = json_after(walk->object, walk->member);
    } else {
        return false;
    }
    if (!argument->text)
        argument->text = buffer_string(&walk->text);
    walk->failed |= walk->key.failed || walk->text.failed;
    return true;
}
