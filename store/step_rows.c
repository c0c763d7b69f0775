#include "store/step_rows.h"

#include <stdlib.h>
#include <zstd.h>

#include "base/median.h"
#include "store/batch.h"
#include "store/planes.h"

#define ZSTD_LEVEL 3
#define MAX_COLUMN_BYTES ((size_t)(STEP_ROWS_MAX + 2) * VARINT_MAX_BYTES)

/* The unit of time is at most 1/16 of the time from one row to the next. */
#define UNITS_IN_ROW 16

enum step_column {
    COLUMN_PAUSE, /* the time since the previous row's end */
    COLUMN_LENGTH,
    COLUMN_BUSY,
    COLUMN_NUMBER, /* the difference from the previous row's */
    COLUMN_COUNT,
};

static int64_t choose_unit_ns(const struct step_row *rows, size_t count)
{
    int64_t unit_ns = NS_PER_US;

    for (size_t i = 0; i < count; i++) {
        int64_t next_ns = i + 1 < count ? rows[i + 1].start_ns : rows[i].end_ns;

        while (unit_ns > 1 && unit_ns * UNITS_IN_ROW > next_ns - rows[i].start_ns)
            unit_ns /= 10;
    }
    return unit_ns;
}

/* Rounds the end so that a row with any duration keeps at least one unit. */
static int64_t end_in_units(const struct step_row *row, int64_t unit_ns)
{
    return MAX(row->end_ns / unit_ns, row->start_ns / unit_ns + (row->end_ns > row->start_ns));
}

static int64_t value_of(enum step_column column, const struct step_row *row,
                        const struct step_row *before, int64_t unit_ns)
{
    switch (column) {
    case COLUMN_PAUSE:
        return row->start_ns / unit_ns - end_in_units(before, unit_ns);
    case COLUMN_LENGTH:
        return end_in_units(row, unit_ns) - row->start_ns / unit_ns;
    case COLUMN_BUSY:
        return (row->busy_ns + unit_ns / 2) / unit_ns;
    default:
        return row->number - before->number;
    }
}

static bool compress(const Ct__Numbers *numbers, struct buffer *out)
{
    struct buffer packed = {0};
    bool done =
        message_pack(numbers, &packed) && buffer_reserve(out, ZSTD_compressBound(packed.size));

    if (done)
        out->size = ZSTD_compress(out->data, out->capacity, packed.data, packed.size, ZSTD_LEVEL);
    buffer_free(&packed);
    return done && !ZSTD_isError(out->size);
}

static bool encode_column(enum step_column column, const struct step_row *rows, size_t count,
                          int64_t unit_ns, struct buffer *out)
{
    const struct step_row origin = {0};
    Ct__Numbers numbers = CT__NUMBERS__INIT;
    int64_t *values = calloc(2 * count + 1, sizeof(*values));

    if (!values)
        return false;
    int64_t *sorted = values + count;

    for (size_t i = 0; i < count; i++)
        values[i] = sorted[i] = value_of(column, &rows[i], i ? &rows[i - 1] : &origin, unit_ns);
    numbers.median = median_of(sorted, count);
    for (size_t i = 0; i < count; i++)
        values[i] -= numbers.median;
    numbers.differences = values;
    numbers.n_differences = count;
    bool done = compress(&numbers, out);

    free(values);
    return done;
}

Ct__StepRows *step_rows_encode(Ct__StepRows head, const struct step_row *rows, size_t count)
{
    struct buffer bytes[COLUMN_COUNT] = {0};
    ProtobufCBinaryData columns[COLUMN_COUNT];
    bool done = true;

    head.unit_ns = (uint32_t)choose_unit_ns(rows, count);
    for (int i = 0; i < COLUMN_COUNT; i++) {
        done = done && encode_column(i, rows, count, head.unit_ns, &bytes[i]);
        columns[i] = (ProtobufCBinaryData){bytes[i].size, (uint8_t *)bytes[i].data};
    }
    head.columns = columns;
    head.n_columns = COLUMN_COUNT;
    Ct__StepRows *message = done ? message_copy(&head) : NULL;

    for (int i = 0; i < COLUMN_COUNT; i++)
        buffer_free(&bytes[i]);
    return message;
}

/* Sets *sum to from + (the column's value at `i`) * unit. False on overflow. */
static bool add_value(const Ct__Numbers *column, size_t i, int64_t unit, int64_t from, int64_t *sum)
{
    return !__builtin_add_overflow(column->median, column->differences[i], sum) &&
           !__builtin_mul_overflow(*sum, unit, sum) && !__builtin_add_overflow(*sum, from, sum);
}

static bool expand(Ct__Numbers *const columns[COLUMN_COUNT], int64_t unit_ns, struct step_row *rows)
{
    struct step_row row = {0};

    for (size_t i = 0; i < columns[0]->n_differences; i++) {
        if (!add_value(columns[COLUMN_PAUSE], i, unit_ns, row.end_ns, &row.start_ns) ||
            !add_value(columns[COLUMN_LENGTH], i, unit_ns, row.start_ns, &row.end_ns) ||
            !add_value(columns[COLUMN_BUSY], i, unit_ns, 0, &row.busy_ns) ||
            !add_value(columns[COLUMN_NUMBER], i, 1, row.number, &row.number) ||
            !batch_is_time(row.start_ns) || !batch_is_time(row.end_ns) ||
            !batch_is_time(row.busy_ns) || row.end_ns < row.start_ns || row.number < -1 ||
            row.number > STEP_ROWS_MAX_NUMBER)
            return false;
        rows[i] = row;
    }
    return true;
}

int step_rows_decode(const Ct__StepRows *message, step_rows *rows, struct error *err)
{
    Ct__Numbers *columns[COLUMN_COUNT] = {0};
    bool is_valid = message->n_columns >= COLUMN_COUNT && message->unit_ns &&
                    (unsigned)message->kind <= CT__STEP_KIND__STEP_KIND_NUMBERED_RANGES;

    for (int i = 0; i < COLUMN_COUNT && is_valid; i++) {
        columns[i] =
            planes_decompress(&ct__numbers__descriptor, message->columns[i], MAX_COLUMN_BYTES);
        is_valid = columns[i] && columns[i]->n_differences == columns[0]->n_differences;
    }
    size_t count = is_valid ? columns[0]->n_differences : 0;
    int rc = ARRAY_RESERVE(*rows, count + 1) ? 0 : error_no_memory(err);

    if (rc == 0 && is_valid && expand(columns, message->unit_ns, rows->items + rows->count))
        rows->count += count;
    else if (rc == 0)
        rc = error_set(err, -EBADMSG, "a batch's summaries of steps are malformed");
    for (int i = 0; i < COLUMN_COUNT; i++)
        message_free(columns[i]);
    return rc;
}
