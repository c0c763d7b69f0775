#include "merge/read/common/args.h"

#include <math.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "merge/timeline_format.h"

#define ID_DIGITS 16

/* Every tool that has these keys means the same by them as we do, so they become fields. */
#define FIELDS_SHARED                                                             \
    (FIELD_BIT(FIELD_BYTES) | FIELD_BIT(FIELD_DEVICE) | FIELD_BIT(FIELD_STREAM) | \
     FIELD_BIT(FIELD_CORRELATION) | FIELD_BIT(FIELD_GRAPH))

/* Another tool's arguments with these keys are always renamed. If they were read back from a
 * timeline as fields, they would change what the event is. */
#define FIELDS_DECISIVE                                                                 \
    (FIELD_BIT(FIELD_ASYNC) | FIELD_BIT(FIELD_DERIVED) | FIELD_BIT(FIELD_UNFINISHED) |  \
     FIELD_BIT(FIELD_MATCH) | FIELD_BIT(FIELD_WAIT_NS) | FIELD_BIT(FIELD_TRANSFER_NS) | \
     FIELD_BIT(FIELD_PROCESS) | FIELD_BIT(FIELD_STALLED) | FIELD_BIT(FIELD_STEP) |      \
     FIELD_BIT(FIELD_SRC_DEVICE) | FIELD_BIT(FIELD_DST_DEVICE) | FIELD_BIT(FIELD_HOST_MEMORY))

/* Other tools' kernels have these keys. They stay kept text, under their own names. */
#define FIELDS_DESCRIPTIVE                                                       \
    (FIELD_BIT(FIELD_CONTEXT) | FIELD_BIT(FIELD_GRID) | FIELD_BIT(FIELD_BLOCK) | \
     FIELD_BIT(FIELD_REGISTERS) | FIELD_BIT(FIELD_SHARED_MEMORY) | FIELD_BIT(FIELD_GRAPH_NODE))

static unsigned slot_of(const char *key, size_t size)
{
    return ((unsigned char)key[0] * 31U + (unsigned char)key[size - 1] * 7U +
            (unsigned)size * 61U) %
           ARGS_SLOTS;
}

void args_start(struct args *args, struct trace *trace)
{
    *args = (struct args){.trace = trace};
    for (enum field field = 0; field < FIELD_COUNT; field++) {
        const char *key = field_key(field);
        unsigned at = *key ? slot_of(key, strlen(key)) : 0;

        while (args->slots[at].key)
            at = (at + 1) % ARGS_SLOTS;
        if (*key)
            args->slots[at] = (struct args_slot){key, (uint32_t)strlen(key), (int)field};
    }
}

void args_free(struct args *args)
{
    buffer_free(&args->text);
    buffer_free(&args->copy);
    free(args->scan.values.items);
}

static inline int find_field(const struct args *args, const char *key, size_t size)
{
    for (unsigned at = size ? slot_of(key, size) : 0; size && args->slots[at].key;
         at = (at + 1) % ARGS_SLOTS) {
        if (args->slots[at].size == size && !memcmp(args->slots[at].key, key, size))
            return args->slots[at].field;
    }
    return -1;
}

bool args_is_ours(const struct args *args, const char *key)
{
    return find_field(args, key, strlen(key)) >= 0;
}

static bool parse_id(const struct json_value *value, int64_t *id)
{
    if (value->size != ID_DIGITS || strspn(value->text, "0123456789abcdef") != ID_DIGITS)
        return false;
    *id = (int64_t)strtoull(value->text, NULL, 16);
    return true;
}

static bool parse_op(const struct json_value *value, int64_t *op)
{
    for (*op = 0; *op < OP_COUNT; ++*op) {
        if (json_text_is(value, op_name(*op)))
            return true;
    }
    return false;
}

/* Also accepts 4096.0 and "4096", into which a script or a data frame may have turned 4096. */
static bool parse_whole(const struct json_value *value, int64_t *result)
{
    if (json_integer(value, result))
        return true;
    return json_scaled(value, 0, result) && strtod(value->text, NULL) == (double)*result;
}

static bool parse_real(const struct json_value *value, int64_t *bits)
{
    double real = value->type == JSON_NUMBER ? strtod(value->text, NULL) : NAN;

    memcpy(bits, &real, sizeof(real));
    return isfinite(real);
}

/* Parses a field's value. It fails unless writing the field would give the same value again. */
static bool parse_field(struct args *args, enum field field, const struct json_value *value,
                        int64_t *result)
{
    bool is_string = value->type == JSON_STRING;

    switch (field_type(field)) {
    case TYPE_INT:
        return parse_whole(value, result);
    case TYPE_FLAG:
        *result = 1;
        return value->type == JSON_TRUE;
    case TYPE_ID:
        return is_string && parse_id(value, result);
    case TYPE_NAME:
        *result = is_string ? json_name(&args->trace->names, value) : 0;
        return is_string;
    case TYPE_REAL:
        return parse_real(value, result);
    case TYPE_OP:
        return is_string && parse_op(value, result);
    default:
        return false;
    }
}

/* Makes the argument a field of the event, if it has a field's key and a suitable value. */
static bool lift(struct args *args, int field, const struct json_value *member, struct event *event)
{
    int64_t value;

    if (field < 0 || !parse_field(args, field, member, &value))
        return false;
    fields_set(&event->fields, field, value);
    return true;
}

static void keep(struct args *args, const struct json_value *member)
{
    struct buffer *text = &args->text;
    const char *start = member->key - 1;
    size_t size = (size_t)(member->text - start) + member->size + (member->type == JSON_STRING);

    if (!args->trace->texts)
        return;
    buffer_add_char(text, ',');
    /* Copy the member as it is if it needs no repair, and at most a colon, a space and a quote lie
     * between its key and its value. */
    if (!member->flags && !member->key_flags &&
        member->text <= member->key + member->key_size + 4 &&
        member->key[member->key_size + 1] == ':' && member->key[member->key_size + 2] >= ' ')
        buffer_add(text, start, size);
    else
        json_add_member(text, member);
}

void args_take_ours(struct args *args, const struct json_value *object, struct event *event)
{
    JSON_EACH (member, object) {
        int field = json_key_is(member, TIMELINE_RANK_STREAM_KEY)
                        ? FIELD_STREAM
                        : find_field(args, member->key, member->key_size);

        if (event->shape == SHAPE_COUNTER || !lift(args, field, member, event))
            keep(args, member);
    }
}

/* Whether another tool's argument must be renamed, because it has the key of one of our fields. */
static bool is_in_the_way(int field, const struct json_value *member, const struct event *event,
                          bool communicates)
{
    int64_t op;

    if (field == FIELD_OP && member->type == JSON_STRING && parse_op(member, &op))
        return true;
    if (communicates)
        return !field_is_in(field, FIELDS_DESCRIPTIVE);
    if (event_is_on_gpu(event))
        return field_is_in(field, FIELDS_DECISIVE | FIELDS_SHARED);
    return field_is_in(field, FIELDS_DECISIVE) || fields_has(&event->fields, field);
}

void args_take_member(struct args *args, const struct json_value *member, struct event *event,
                      bool communicates)
{
    int field =
        event->shape == SHAPE_COUNTER ? -1 : find_field(args, member->key, member->key_size);

    if (field >= 0 && field_is_in(field, FIELDS_SHARED) && lift(args, field, member, event))
        return;
    if (field < 0 || !is_in_the_way(field, member, event, communicates)) {
        keep(args, member);
    } else if (args->trace->texts) {
        buffer_printf(&args->text, ",\"%s" ARGS_RENAMED "\":", field_key(field));
        json_add_value(&args->text, member);
    }
}

/* Returns the event's kept arguments as an object, or NULL. It is valid until the next call. */
static const struct json_value *scan_kept(struct args *args, const struct event *event)
{
    size_t size;

    if (!fields_has(&event->fields, FIELD_ARGS))
        return NULL;
    const char *text =
        spill_buffer_get_sized(args->trace->texts, event->fields.value[FIELD_ARGS], &size);

    return json_scan_members(&args->scan, &args->copy, text, size, 1);
}

static uint64_t hash_value(const struct json_value *value)
{
    return hash_bytes(value->text, value->size) + value->type;
}

/* Merges the end's fields into the begin's. A shared field that the end overrides is kept as text.
 * `at_end` maps the hash of each kept key of the end to the hash of its value. */
static void join_fields(struct args *args, struct event *begin, const struct event *end,
                        const struct map *at_end)
{
    FIELD_BITS_EACH (field, begin->fields.present & FIELDS_SHARED) {
        const char *key = field_key(field);
        int64_t value = begin->fields.value[field];

        if (fields_get(&end->fields, field, value) == value &&
            !map_find(at_end, hash_bytes(key, strlen(key))))
            continue;
        if (args->trace->texts)
            buffer_printf(&args->text, ",\"%s" ARGS_AT_BEGIN "\":%lld", key, (long long)value);
        fields_remove(&begin->fields, field);
    }
    fields_merge(&begin->fields, &end->fields);
}

/* Adds one kept argument of the begin event, unless the end has the very same. */
static void join_kept(struct args *args, const struct json_value *kept, const struct event *end,
                      const struct map *at_end)
{
    const struct map_slot *same_key = map_find(at_end, hash_bytes(kept->key, kept->key_size));
    int field = find_field(args, kept->key, kept->key_size);

    if (same_key && same_key->number == hash_value(kept))
        return;
    buffer_add_string(&args->text, ",\"");
    buffer_add(&args->text, kept->key, kept->key_size);
    if (same_key || (field >= 0 && fields_has(&end->fields, field)))
        buffer_add_string(&args->text, ARGS_AT_BEGIN);
    buffer_add_string(&args->text, "\":");
    json_add_value(&args->text, kept);
}

void args_join(struct args *args, struct event *begin, const struct event *end)
{
    /* Usually the end has nothing, and the begin keeps its arguments as they are. */
    if (!end->fields.present)
        return;
    const struct json_value *kept = scan_kept(args, end);
    struct map at_end = {0};

    JSON_EACH (member, kept)
        args->trace->failed |=
            !map_set(&at_end, hash_bytes(member->key, member->key_size), hash_value(member));
    kept = scan_kept(args, begin);
    JSON_EACH (member, kept)
        join_kept(args, member, end, &at_end);
    kept = scan_kept(args, end);
    JSON_EACH (member, kept)
        keep(args, member);
    join_fields(args, begin, end, &at_end);
    map_free(&at_end);
}

static bool start_member(struct args *args, const char *key)
{
    if (!args->trace->texts)
        return false;
    buffer_add_char(&args->text, ',');
    text_add_json(&args->text, key);
    buffer_add_char(&args->text, ':');
    return true;
}

void args_add_int(struct args *args, const char *key, int64_t value)
{
    if (start_member(args, key))
        buffer_add_int(&args->text, value);
}

void args_add_text(struct args *args, const char *key, const char *text)
{
    if (start_member(args, key))
        text_add_json(&args->text, text);
}

void args_add_json(struct args *args, const char *key, const char *json)
{
    if (start_member(args, key))
        buffer_add_string(&args->text, json);
}

void args_finish(struct args *args, struct event *event)
{
    struct buffer *text = &args->text;

    if (text->size)
        fields_set(&event->fields, FIELD_ARGS,
                   spill_buffer_add_sized(args->trace->texts, text->data + 1, text->size - 1));
    args->trace->failed |= text->failed || args->scan.fault == JSON_NO_MEMORY;
    text->size = 0;
}
