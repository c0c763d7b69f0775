#include <stdlib.h>
#include <zstd.h>

#include "store/columns.h"
#include "store/planes.h"

/* A column of one field, as far as it has been read. */
struct cursor {
    const int64_t *next;
    size_t count;
    uint64_t value;
};

struct columns {
    Ct__Columns *message;
    struct cursor fields[FIELD_COUNT];
    ARRAY(uint32_t) name_ids; /* from the batch's numbers to the caller's */
};

static Ct__Columns *decompress(ProtobufCBinaryData data)
{
    unsigned long long size = ZSTD_getFrameContentSize(data.data, data.len);
    void *bytes = size <= MESSAGE_MAX_BYTES ? malloc(size + 1) : NULL;
    Ct__Columns *columns = NULL;

    if (bytes && ZSTD_decompress(bytes, size, data.data, data.len) == size)
        columns = message_unpack(&ct__columns__descriptor, bytes, size);
    free(bytes);
    if (columns && planes_expand(columns))
        return columns;
    message_free(columns);
    return NULL;
}

static bool is_half(uint32_t kind)
{
    return kind % SHAPE_COUNT == SHAPE_OPEN || kind % SHAPE_COUNT == SHAPE_CLOSE;
}

static bool is_consistent(struct columns *columns, size_t process_count)
{
    const Ct__Columns *c = columns->message;
    size_t count = c->n_process, halves = 0, values[FIELD_COUNT] = {0};
    uint64_t start_ns = 0;

    if (c->n_thread != count || c->n_kind != count || c->n_name != count ||
        c->n_start_ns != count || c->n_duration_ns != count || c->n_present != count)
        return false;
    for (size_t i = 0; i < count; i++) {
        start_ns += (uint64_t)c->start_ns[i];
        if (c->process[i] >= process_count || start_ns > EVENT_MAX_NS ||
            start_ns + (uint64_t)c->duration_ns[i] > EVENT_MAX_NS)
            return false;
        halves += is_half(c->kind[i]);
        FIELDS_EACH (field, c->present[i] & FIELDS_KNOWN)
            values[field]++;
    }
    for (size_t i = 0; i < c->n_fields; i++) {
        if (c->fields[i]->field < FIELD_COUNT)
            columns->fields[c->fields[i]->field] =
                (struct cursor){c->fields[i]->values, c->fields[i]->n_values, 0};
    }
    for (size_t field = 0; field < FIELD_COUNT; field++) {
        if (values[field] != columns->fields[field].count)
            return false;
    }
    return halves == c->n_id;
}

static bool adopt_names(struct columns *columns, struct string_table *names)
{
    ProtobufCBinaryData all = columns->message->names;

    if (!ARRAY_PUSH(columns->name_ids, 0))
        return false;
    for (size_t at = 0, size; at < all.len; at += size + 1) {
        size = strnlen((const char *)all.data + at, all.len - at);
        if (!ARRAY_PUSH(columns->name_ids,
                        string_table_add(names, (const char *)all.data + at, size)))
            return false;
    }
    return !names->text.failed;
}

static uint32_t name_of(const struct columns *columns, uint64_t number)
{
    return number < columns->name_ids.count ? columns->name_ids.items[number] : 0;
}

static void read_fields(struct columns *columns, uint64_t present, struct fields *fields)
{
    fields->present = present;
    FIELDS_EACH (field, present) {
        struct cursor *cursor = &columns->fields[field];

        /* is_consistent() has counted them. NOLINTNEXTLINE(clang-analyzer-core.NullDereference) */
        cursor->value += (uint64_t)*cursor->next++;
        fields->value[field] = FIELD_BIT(field) & FIELDS_STORED_AS_NAMES
                                   ? name_of(columns, cursor->value)
                                   : (int64_t)cursor->value;
    }
}

static int visit_rows(struct columns *columns, columns_visitor *visit, void *context,
                      struct error *err)
{
    const Ct__Columns *c = columns->message;
    const uint64_t *ids = c->id;
    int64_t start_ns = 0;
    int rc = 0;

    for (size_t i = 0; i < c->n_process && rc >= 0; i++) {
        uint64_t id = is_half(c->kind[i]) ? *ids++ : 0;
        struct event event;

        start_ns += c->start_ns[i];
        event.start_ns = start_ns;
        event.end_ns = start_ns + MAX(c->duration_ns[i], 0);
        event.track = c->thread[i];
        event.name = name_of(columns, c->name[i]);
        event.category = c->kind[i] / SHAPE_COUNT;
        event.shape = c->kind[i] % SHAPE_COUNT;
        read_fields(columns, c->present[i] & FIELDS_KNOWN, &event.fields);
        if (event.category < CATEGORY_COUNT)
            rc = visit(context, c->process[i], id, &event, err);
    }
    return MIN(rc, 0);
}

void columns_free(struct columns *columns)
{
    if (!columns)
        return;
    message_free(columns->message);
    free(columns->name_ids.items);
    free(columns);
}

int columns_decode(const Ct__Batch *batch, struct columns **out, struct error *err)
{
    *out = NULL;
    if (!batch->events.len)
        return 0;
    struct columns *columns = calloc(1, sizeof(*columns));

    if (!columns)
        return error_no_memory(err);
    columns->message = decompress(batch->events);
    if (!columns->message || !is_consistent(columns, batch->n_processes)) {
        columns_free(columns);
        return error_set(err, -EBADMSG, "the events of a batch are malformed");
    }
    *out = columns;
    return 0;
}

int columns_visit(struct columns *columns, struct string_table *names, columns_visitor *visit,
                  void *context, struct error *err)
{
    return adopt_names(columns, names) ? visit_rows(columns, visit, context, err)
                                       : error_no_memory(err);
}

int columns_read(const Ct__Batch *batch, struct string_table *names, columns_visitor *visit,
                 void *context, struct error *err)
{
    struct columns *columns;
    int rc = columns_decode(batch, &columns, err);

    if (columns)
        rc = columns_visit(columns, names, visit, context, err);
    columns_free(columns);
    return rc;
}
