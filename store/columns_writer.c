#include <stdlib.h>
#include <zstd.h>

#include "base/map.h"
#include "store/columns.h"

#define FULL_ROWS 32768
#define FULL_NAME_BYTES (4 << 20)
#define ZSTD_LEVEL 1

/* A run of packed values. */
struct part {
    uint64_t present;
    size_t first;
};

struct row {
    int64_t start_ns, end_ns;
    uint64_t id;
    uint32_t process, thread, name;
    uint8_t category, shape;
    struct part opening, closing;
};

struct columns_writer {
    struct names names;
    ARRAY(struct row) rows;
    ARRAY(int64_t) values;
    struct map open; /* rows of SHAPE_OPEN, by open_key() */
    ZSTD_CCtx *zstd;

    /* Kept between batches only to spare the allocations. */
    ARRAY(uint64_t) wide;
    ARRAY(uint32_t) narrow;
    ARRAY(int64_t) by_field[FIELD_COUNT];
    struct buffer packed;
};

struct columns_writer *columns_writer_create(void)
{
    struct columns_writer *writer = calloc(1, sizeof(*writer));

    if (writer && (writer->zstd = ZSTD_createCCtx()))
        return writer;
    free(writer);
    return NULL;
}

void columns_writer_destroy(struct columns_writer *writer)
{
    if (!writer)
        return;
    names_free(&writer->names);
    free(writer->rows.items);
    free(writer->values.items);
    map_free(&writer->open);
    ZSTD_freeCCtx(writer->zstd);
    free(writer->wide.items);
    free(writer->narrow.items);
    for (size_t field = 0; field < FIELD_COUNT; field++)
        free(writer->by_field[field].items);
    buffer_free(&writer->packed);
    free(writer);
}

struct names *columns_writer_names(struct columns_writer *writer)
{
    return &writer->names;
}

bool columns_writer_is_full(const struct columns_writer *writer)
{
    return writer->rows.count >= FULL_ROWS || writer->names.text.size >= FULL_NAME_BYTES;
}

/* Two that collide are merely joined by the reader instead. */
static uint64_t open_key(uint32_t process, uint64_t id)
{
    return id ^ (uint64_t)process << 32;
}

static struct part keep_values(struct columns_writer *writer, const struct fields *fields)
{
    struct part part = {fields->present, writer->values.count};

    writer->values.count =
        (size_t)(fields_pack(fields, writer->values.items + part.first) - writer->values.items);
    return part;
}

static bool close_row(struct columns_writer *writer, uint32_t process, uint64_t id,
                      const struct event *event)
{
    struct map_slot *slot = map_find(&writer->open, open_key(process, id));
    struct row *row = slot ? &writer->rows.items[slot->number] : NULL;

    if (!row || row->process != process)
        return false;
    row->shape = SHAPE_SLICE;
    row->end_ns = event->end_ns;
    row->closing = keep_values(writer, &event->fields);
    map_remove(&writer->open, slot);
    return true;
}

bool columns_writer_add(struct columns_writer *writer, uint32_t process, uint64_t id,
                        const struct event *event)
{
    if (!ARRAY_RESERVE(writer->values, FIELD_COUNT) || !ARRAY_RESERVE(writer->rows, 1))
        return false;
    if (event->shape == SHAPE_CLOSE && close_row(writer, process, id, event))
        return true;
    if (event->shape == SHAPE_OPEN) {
        struct map_slot *slot = map_insert(&writer->open, open_key(process, id));
        if (!slot)
            return false;
        slot->number = writer->rows.count;
    }
    writer->rows.items[writer->rows.count++] = (struct row){
        .start_ns = event->start_ns,
        .end_ns = event->end_ns,
        .id = id,
        .process = process,
        .thread = event->track,
        .name = event->name,
        .category = (uint8_t)event->category,
        .shape = (uint8_t)event->shape,
        .opening = keep_values(writer, &event->fields),
    };
    return true;
}

bool columns_writer_copy(struct columns_writer *writer, uint32_t process, uint64_t id,
                         const struct event *event, const struct names *names)
{
    struct event copy = *event;

    copy.name = names_add_string(&writer->names, names_get(names, event->name));
    FIELDS_EACH (field, event->fields.present & FIELDS_STORED_AS_NAMES)
        copy.fields.value[field] = names_add_string(
            &writer->names, names_get(names, (uint64_t)event->fields.value[field]));
    return !writer->names.text.failed && columns_writer_add(writer, process, id, &copy);
}

static void unpack_fields(const struct columns_writer *writer, const struct row *row,
                          struct fields *fields)
{
    fields->present = 0;
    fields_unpack(fields, row->opening.present, writer->values.items + row->opening.first);
    fields_unpack(fields, row->closing.present, writer->values.items + row->closing.first);
}

int columns_writer_sift(struct columns_writer *writer, columns_visitor *visit, void *context,
                        struct error *err)
{
    size_t kept = 0;
    int rc = 0;

    for (size_t i = 0; i < writer->rows.count && rc >= 0; i++) {
        const struct row *row = &writer->rows.items[i];
        struct event event;

        event.start_ns = row->start_ns;
        event.end_ns = row->end_ns;
        event.track = row->thread;
        event.name = row->name;
        event.category = row->category;
        event.shape = row->shape;
        unpack_fields(writer, row, &event.fields);
        if ((rc = visit(context, row->process, row->id, &event, err)) == 0)
            writer->rows.items[kept++] = *row;
    }
    writer->rows.count = kept;
    map_clear(&writer->open);
    return MIN(rc, 0);
}

/* Wraps around instead of overflowing, as the reader's sum does. */
static int64_t difference(int64_t value, int64_t *previous)
{
    int64_t result = (int64_t)((uint64_t)value - (uint64_t)*previous);

    *previous = value;
    return result;
}

static bool spread_fields(struct columns_writer *writer, const struct row *row, int64_t *previous)
{
    struct fields fields;

    unpack_fields(writer, row, &fields);
    FIELDS_EACH (field, fields.present) {
        if (!ARRAY_PUSH(writer->by_field[field], difference(fields.value[field], &previous[field])))
            return false;
    }
    return true;
}

static bool spread_rows(struct columns_writer *writer, Ct__Columns *c)
{
    size_t count = writer->rows.count;
    int64_t previous[FIELD_COUNT] = {0}, previous_start_ns = 0;

    if (!ARRAY_RESERVE(writer->wide, 4 * count) || !ARRAY_RESERVE(writer->narrow, 4 * count))
        return false;
    c->process = writer->narrow.items;
    c->thread = c->process + count;
    c->kind = c->thread + count;
    c->name = c->kind + count;
    c->present = writer->wide.items;
    c->id = c->present + count;
    c->start_ns = (int64_t *)c->id + count;
    c->duration_ns = c->start_ns + count;
    c->n_process = c->n_thread = c->n_kind = c->n_name = count;
    c->n_present = c->n_start_ns = c->n_duration_ns = count;

    for (size_t i = 0; i < count; i++) {
        const struct row *row = &writer->rows.items[i];

        c->process[i] = row->process;
        c->thread[i] = row->thread;
        c->kind[i] = row->category * SHAPE_COUNT + row->shape;
        c->name[i] = row->name;
        c->start_ns[i] = difference(row->start_ns, &previous_start_ns);
        c->duration_ns[i] = row->end_ns - row->start_ns;
        c->present[i] = row->opening.present | row->closing.present;
        if (row->shape == SHAPE_OPEN || row->shape == SHAPE_CLOSE)
            c->id[c->n_id++] = row->id;
        if (c->present[i] && !spread_fields(writer, row, previous))
            return false;
    }
    return true;
}

static bool pack(struct columns_writer *writer)
{
    Ct__FieldColumn field_columns[FIELD_COUNT], *pointers[FIELD_COUNT];
    Ct__Columns columns = CT__COLUMNS__INIT;

    if (!spread_rows(writer, &columns))
        return false;
    columns.names =
        (ProtobufCBinaryData){writer->names.text.size, (uint8_t *)writer->names.text.data};
    columns.fields = pointers;
    for (uint32_t field = 0; field < FIELD_COUNT; field++) {
        Ct__FieldColumn *column = &field_columns[field];

        ct__field_column__init(column);
        column->field = field;
        column->values = writer->by_field[field].items;
        column->n_values = writer->by_field[field].count;
        if (column->n_values)
            pointers[columns.n_fields++] = column;
    }
    return message_pack(&columns, &writer->packed);
}

static bool compress(struct columns_writer *writer, struct buffer *out)
{
    size_t room = ZSTD_compressBound(writer->packed.size);

    if (!buffer_reserve(out, room))
        return false;
    size_t size = ZSTD_compressCCtx(writer->zstd, out->data, room, writer->packed.data,
                                    writer->packed.size, ZSTD_LEVEL);
    out->size = ZSTD_isError(size) ? 0 : size;
    return out->size;
}

int columns_writer_encode(struct columns_writer *writer, struct buffer *out, struct error *err)
{
    out->size = 0;
    bool done = !writer->rows.count || (pack(writer) && compress(writer, out));

    names_clear(&writer->names);
    map_clear(&writer->open);
    writer->rows.count = writer->values.count = 0;
    for (size_t field = 0; field < FIELD_COUNT; field++)
        writer->by_field[field].count = 0;
    return done ? 0 : error_no_memory(err);
}
