/* Collects a batch's rows, and joins the beginning and end of each slice (see columns.h). */
#include <stdlib.h>

#include "base/map.h"
#include "store/columns.h"
#include "store/columns_encoder.h"

#define FULL_ROWS 32768
#define FULL_NAME_BYTES (4 << 20)
#define PREFETCH_ROWS 8

/* Most events end before their thread has begun this many more. */
#define RECENT_SLOTS 256

struct columns_writer {
    struct batch_rows rows;
    struct columns_encoder *encoder;

    /* The open rows (index plus one), by id. One that a later row displaces moves into `open`. */
    uint32_t recent[RECENT_SLOTS];
    struct map open; /* by open_key() */
};

struct columns_writer *columns_writer_create(void)
{
    struct columns_writer *writer = calloc(1, sizeof(*writer));

    if (writer && (writer->encoder = columns_encoder_create()))
        return writer;
    free(writer);
    return NULL;
}

void columns_writer_destroy(struct columns_writer *writer)
{
    if (!writer)
        return;
    string_table_free(&writer->rows.names);
    free(writer->rows.all.items);
    free(writer->rows.values.items);
    free(writer->rows.groups.items);
    map_free(&writer->open);
    columns_encoder_destroy(writer->encoder);
    free(writer);
}

struct string_table *columns_writer_names(struct columns_writer *writer)
{
    return &writer->rows.names;
}

bool columns_writer_is_full(const struct columns_writer *writer)
{
    return writer->rows.all.count >= FULL_ROWS || writer->rows.names.text.size >= FULL_NAME_BYTES;
}

/* A collision is harmless: the two halves stay separate rows, and the reader joins them. */
static uint64_t open_key(uint32_t process, uint64_t id)
{
    return id ^ (uint64_t)process << 32;
}

static void forget_open(struct columns_writer *writer)
{
    memset(writer->recent, 0, sizeof(writer->recent));
    map_clear(&writer->open);
}

/* Appends the packed fields to `values`, and returns their position. */
static inline uint32_t keep_values(struct batch_rows *rows, const struct fields *fields)
{
    size_t at = rows->values.count;

    if (fields->present)
        rows->values.count =
            (size_t)(fields_pack(fields, rows->values.items + at) - rows->values.items);
    return (uint32_t)at;
}

/* Registers the row that is about to be added as open. */
static bool note_open(struct columns_writer *writer, uint64_t id)
{
    uint32_t *recent = &writer->recent[id % RECENT_SLOTS];

    if (*recent) {
        const struct batch_row *displaced = &writer->rows.all.items[*recent - 1];
        struct map_slot *slot =
            map_insert(&writer->open, open_key(displaced->process, displaced->id));

        if (!slot)
            return false;
        slot->number = *recent;
    }
    *recent = (uint32_t)writer->rows.all.count + 1;
    return true;
}

static struct batch_row *row_if_of(struct columns_writer *writer, uint64_t number, uint32_t process,
                                   uint64_t id)
{
    struct batch_row *row = number ? &writer->rows.all.items[number - 1] : NULL;
    return row && row->id == id && row->process == process ? row : NULL;
}

/* Finds and unregisters the open row with this id. NULL if the event began in an earlier batch. */
static struct batch_row *take_open(struct columns_writer *writer, uint32_t process, uint64_t id)
{
    struct batch_row *row = row_if_of(writer, writer->recent[id % RECENT_SLOTS], process, id);

    if (row) {
        writer->recent[id % RECENT_SLOTS] = 0;
        return row;
    }
    struct map_slot *slot = map_find(&writer->open, open_key(process, id));

    if (slot && (row = row_if_of(writer, slot->number, process, id)))
        map_remove(&writer->open, slot);
    return row;
}

bool columns_writer_add(struct columns_writer *writer, uint32_t process, uint64_t id,
                        const struct event *event)
{
    struct batch_rows *rows = &writer->rows;

    if (!ARRAY_RESERVE(rows->values, FIELDS_MAX_WORDS) || !ARRAY_RESERVE(rows->all, 1) ||
        !ARRAY_RESERVE(rows->groups, 1))
        return false;
    struct batch_row *row = event->shape == SHAPE_CLOSE ? take_open(writer, process, id) : NULL;

    if (row) {
        row->shape = SHAPE_SLICE;
        row->end_ns = event->end_ns;
        row->closing = event->fields.present;
        row->closing_at = keep_values(rows, &event->fields);
        return true;
    }
    if (event->shape == SHAPE_OPEN && !note_open(writer, id))
        return false;
    __builtin_prefetch(rows->all.items + MIN(rows->all.count + PREFETCH_ROWS, rows->all.capacity),
                       1);
    rows->all.items[rows->all.count++] = (struct batch_row){
        .start_ns = event->start_ns,
        .end_ns = event->end_ns,
        .id = id,
        .opening = event->fields.present,
        .opening_at = keep_values(rows, &event->fields),
        .process = process,
        .thread = event->track,
        .name = event->name,
        .category = (uint8_t)event->category,
        .shape = (uint8_t)event->shape,
    };
    rows->groups.items[rows->groups.count++] = row_group(process, event);
    return true;
}

bool columns_writer_copy(struct columns_writer *writer, uint32_t process, uint64_t id,
                         const struct event *event, const struct string_table *names)
{
    struct string_table *own = &writer->rows.names;
    struct event copy = *event;

    copy.name = string_table_add_string(own, string_table_get(names, event->name));
    FIELDS_EACH (field, &event->fields) {
        if (field_is_stored_as_name(field))
            copy.fields.value[field] = string_table_add_string(
                own, string_table_get(names, (uint64_t)event->fields.value[field]));
    }
    return !own->text.failed && columns_writer_add(writer, process, id, &copy);
}

int columns_writer_filter(struct columns_writer *writer, columns_visitor *visit, void *context,
                          struct error *err)
{
    struct batch_rows *rows = &writer->rows;
    size_t kept = 0;
    int rc = 0;

    for (size_t i = 0; i < rows->all.count && rc >= 0; i++) {
        const struct batch_row *row = &rows->all.items[i];
        struct event event;

        event.start_ns = row->start_ns;
        event.end_ns = row->end_ns;
        event.track = row->thread;
        event.name = row->name;
        event.category = row->category;
        event.shape = row->shape;
        row_fields(rows, row, &event.fields);
        if ((rc = visit(context, row->process, row->id, &event, err)) != 0)
            continue;
        rows->groups.items[kept] = rows->groups.items[i];
        rows->all.items[kept++] = *row;
    }
    rows->all.count = rows->groups.count = kept;
    forget_open(writer);
    return MIN(rc, 0);
}

int columns_writer_encode(struct columns_writer *writer, struct buffer *out, struct error *err)
{
    struct batch_rows *rows = &writer->rows;

    out->size = 0;
    bool done = !rows->all.count || columns_encoder_run(writer->encoder, rows, out);

    string_table_clear(&rows->names);
    forget_open(writer);
    rows->all.count = rows->groups.count = rows->values.count = 0;
    return done ? 0 : error_no_memory(err);
}
