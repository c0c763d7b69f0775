/* Checks and decodes the compressed Columns of proto/batch.proto, and visits their rows. */
#include <stdlib.h>

#include "store/columns.h"
#include "store/planes.h"

/* Limits memory: a row can take 3 bytes in the message, but takes 24 once decoded. A full batch has
 * far fewer rows. */
#define MAX_ROWS (1 << 20)

/* A position in the column of one field. `value` is the sum of the differences so far. */
struct field_cursor {
    const int64_t *next;
    size_t count;
    uint64_t value;
};

struct columns {
    Ct__Columns *message;
    size_t rows;
    uint64_t *names, *starts_ns, *ends_ns; /* one for each row; a single allocation */
    struct field_cursor fields[FIELD_COUNT];
    ARRAY(uint32_t) name_ids; /* maps the batch's name ids to the caller's */
};

static bool is_half(uint64_t kind)
{
    return kind % SHAPE_COUNT == SHAPE_OPEN || kind % SHAPE_COUNT == SHAPE_CLOSE;
}

/* Decodes each row's name and times. */
static bool read_planes(struct columns *columns)
{
    const Ct__Columns *c = columns->message;
    size_t rows = columns->rows = c->n_name_planes ? c->name_planes[0].len : 0;
    struct last_durations last = {0};
    uint64_t start_ns = 0;

    if (!rows || rows > MAX_ROWS || !(columns->names = malloc(3 * rows * sizeof(uint64_t))))
        return false;
    uint64_t *starts = columns->starts_ns = columns->names + rows;
    uint64_t *ends = columns->ends_ns = starts + rows;

    if (!planes_read(c->name_planes, c->n_name_planes, rows, columns->names) ||
        !planes_read(c->start_planes, c->n_start_planes, rows, starts) ||
        !planes_read(c->duration_planes, c->n_duration_planes, rows, ends))
        return false;
    for (size_t i = 0; i < rows; i++) {
        int64_t *duration_ns = last_duration_of(&last, (uint32_t)columns->names[i]);

        *duration_ns = (int64_t)((uint64_t)*duration_ns + varint_unzigzag(ends[i]));
        starts[i] = start_ns += varint_unzigzag(starts[i]);
        if (start_ns > EVENT_MAX_NS || start_ns + (uint64_t)*duration_ns > EVENT_MAX_NS)
            return false;
        ends[i] = start_ns + (uint64_t)MAX(*duration_ns, 0);
    }
    return true;
}

/* Finds each field's column, and checks its length. `wanted` says how many rows have each bit of
 * `present`. */
static bool find_fields(struct columns *columns, size_t wanted[FIELD_COUNT])
{
    const Ct__Columns *c = columns->message;
    const struct field_cursor *list = &columns->fields[FIELD_EXTENDED];
    size_t lists = 0;

    for (size_t i = 0; i < c->n_fields; i++) {
        if (c->fields[i]->field < FIELD_COUNT)
            columns->fields[c->fields[i]->field] =
                (struct field_cursor){c->fields[i]->values, c->fields[i]->n_values, 0};
    }
    for (size_t i = 0; i < list->count; i++) {
        int64_t field = list->next[i];

        lists += field == 0;
        if (field >= FIELD_FIRST_EXTENDED && field < FIELD_COUNT)
            wanted[field]++;
    }
    for (size_t field = 0; field < FIELD_COUNT; field++) {
        if (wanted[field] != (field == FIELD_EXTENDED ? lists : columns->fields[field].count))
            return false;
    }
    return true;
}

/* Checks that the runs cover all rows, and that the other columns have exactly the values that
 * those rows need. */
static bool check_runs(struct columns *columns, size_t process_count)
{
    const Ct__Columns *c = columns->message;
    size_t rows = 0, halves = 0, wanted[FIELD_COUNT] = {0};

    if (c->n_runs % RUN_VALUES)
        return false;
    for (size_t at = 0; at < c->n_runs; at += RUN_VALUES) {
        const uint64_t *run = &c->runs[at];

        if (run[RUN_ROWS] > columns->rows - rows || run[RUN_PROCESS] >= process_count)
            return false;
        rows += run[RUN_ROWS];
        if (is_half(run[RUN_KIND]))
            halves += run[RUN_ROWS];
        FIELD_BITS_EACH (field, run[RUN_PRESENT])
            wanted[field] += run[RUN_ROWS];
    }
    return rows == columns->rows && halves == c->n_id && find_fields(columns, wanted);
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

static int64_t next_value(struct columns *columns, enum field field, bool is_name)
{
    struct field_cursor *cursor = &columns->fields[field];

    /* find_fields() has counted them. NOLINTNEXTLINE(clang-analyzer-core.NullDereference) */
    cursor->value += (uint64_t)*cursor->next++;
    return is_name ? name_of(columns, cursor->value) : (int64_t)cursor->value;
}

static void read_fields(struct columns *columns, uint64_t present, struct fields *fields)
{
    struct field_cursor *list = &columns->fields[FIELD_EXTENDED];

    fields->present = present & ~FIELD_BIT(FIELD_EXTENDED);
    FIELD_BITS_EACH (field, fields->present)
        fields->value[field] = next_value(columns, field, FIELDS_STORED_AS_NAMES >> field & 1);
    if (!mask_has_extended(present))
        return;
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): as above. */
    for (int64_t field; (field = *list->next++);) {
        if (field >= FIELD_FIRST_EXTENDED && field < FIELD_COUNT)
            fields_set(fields, field, next_value(columns, field, field_is_stored_as_name(field)));
    }
}

static int visit_rows(struct columns *columns, columns_visitor *visit, void *context,
                      struct error *err)
{
    const Ct__Columns *c = columns->message;
    const uint64_t *ids = c->id;
    size_t row = 0;
    int rc = 0;

    for (size_t at = 0; at < c->n_runs; at += RUN_VALUES) {
        const uint64_t *run = &c->runs[at];
        uint64_t category = run[RUN_KIND] / SHAPE_COUNT;

        for (size_t end = row + run[RUN_ROWS]; row < end && rc >= 0; row++) {
            uint64_t id = is_half(run[RUN_KIND]) ? *ids++ : 0;
            struct event event;

            event.start_ns = (int64_t)columns->starts_ns[row];
            event.end_ns = (int64_t)columns->ends_ns[row];
            event.track = (uint32_t)run[RUN_THREAD];
            event.name = name_of(columns, columns->names[row]);
            event.category = (uint32_t)category;
            event.shape = run[RUN_KIND] % SHAPE_COUNT;
            read_fields(columns, run[RUN_PRESENT], &event.fields);
            if (category < CATEGORY_COUNT)
                rc = visit(context, (uint32_t)run[RUN_PROCESS], id, &event, err);
        }
    }
    return MIN(rc, 0);
}

void columns_free(struct columns *columns)
{
    if (!columns)
        return;
    message_free(columns->message);
    free(columns->names);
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
    columns->message =
        planes_decompress(&ct__columns__descriptor, batch->events, MESSAGE_MAX_BYTES);
    if (!columns->message || !read_planes(columns) || !check_runs(columns, batch->n_processes)) {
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
