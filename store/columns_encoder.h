/* Encodes a columns_writer's rows as the compressed Columns message of proto/batch.proto. Internal
 * to the writer. */
#ifndef STORE_COLUMNS_ENCODER_H
#define STORE_COLUMNS_ENCODER_H

#include "base/string_table.h"
#include "store/event.h"

struct batch_row {
    int64_t start_ns, end_ns;
    uint64_t id;
    uint64_t opening, closing;       /* fields.present of the beginning and of the end */
    uint32_t opening_at, closing_at; /* where their packed values are in `values` */
    uint32_t process, thread, name;
    uint8_t category, shape;
};

struct batch_rows {
    struct string_table names;
    ARRAY(struct batch_row) all;
    ARRAY(int64_t) values;

    /* Each row's row_group(). The rows of a group are stored together, in their original order.
     * This is a separate array because the rows of a batch are too large for a core's cache. */
    ARRAY(uint8_t) groups;
};

/* A hash that is equal for the events of one category on one thread or stream. Those follow a
 * pattern, and so compress better together. */
static inline uint8_t row_group(uint32_t process, const struct event *event)
{
    uint64_t place = (uint64_t)fields_get(&event->fields, FIELD_STREAM, 0) * CATEGORY_COUNT;
    uint64_t key = (uint64_t)process << 48 ^ (place + event->category) << 24 ^ event->track;

    return (uint8_t)((key * 0x9e3779b97f4a7c15u) >> 56);
}

static inline void row_fields(const struct batch_rows *rows, const struct batch_row *row,
                              struct fields *fields)
{
    fields->present = 0;
    fields_unpack(fields, row->opening, rows->values.items + row->opening_at);
    fields_unpack(fields, row->closing, rows->values.items + row->closing_at);
}

struct columns_encoder;

/* NULL when out of memory. */
struct columns_encoder *columns_encoder_create(void);
void columns_encoder_destroy(struct columns_encoder *encoder);

/* Replaces the contents of `out`. There must be at least one row. False when out of memory. */
bool columns_encoder_run(struct columns_encoder *encoder, const struct batch_rows *rows,
                         struct buffer *out);

#endif
