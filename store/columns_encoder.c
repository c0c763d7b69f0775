/* This writes the protobuf bytes by hand. protobuf-c would need each column as an array, and would
 * pass over it three times. Also, zstd compresses better when each column is a block with its own
 * statistics. */
#include "store/columns_encoder.h"

#include <assert.h>
#include <stdlib.h>
#include <zstd.h>

#include "store/planes.h"

#define ZSTD_LEVEL 1
#define PREFETCH_ROWS 16

/* A shorter column does not get its own zstd block, whose tables would cost more than they save. */
#define OWN_BLOCK_BYTES 256

/* Field numbers in proto/batch.proto. */
#define COLUMNS_NAMES 1
#define COLUMNS_FIELDS 10
#define FIELD_COLUMN_FIELD 1
#define FIELD_COLUMN_VALUES 2

enum batch_column {
    RUNS,
    ID,
    NAME,
    START = NAME + PLANE_COUNT,
    DURATION = START + PLANE_COUNT,
    COLUMN_COUNT = DURATION + PLANE_COUNT,
};

static const uint8_t member_numbers[COLUMN_COUNT] = {
    [RUNS] = 14, [ID] = 9, [NAME] = 11, 11, 11, [START] = 12, 12, 12, [DURATION] = 13, 13, 13,
};

/* A column, and the protobuf tag and length that precede it. */
struct column_part {
    char head[3 + 3 * VARINT_MAX_BYTES];
    size_t head_bytes;
    const struct buffer *bytes;
};

struct columns_encoder {
    ZSTD_CCtx *zstd;
    ARRAY(uint32_t) order;
    struct buffer columns[COLUMN_COUNT], fields[FIELD_COUNT];
    struct column_part parts[1 + COLUMN_COUNT + FIELD_COUNT];
    size_t part_count;
};

struct columns_encoder *columns_encoder_create(void)
{
    struct columns_encoder *encoder = calloc(1, sizeof(*encoder));

    if (encoder && (encoder->zstd = ZSTD_createCCtx())) {
        ZSTD_CCtx_setParameter(encoder->zstd, ZSTD_c_compressionLevel, ZSTD_LEVEL);
        return encoder;
    }
    free(encoder);
    return NULL;
}

void columns_encoder_destroy(struct columns_encoder *encoder)
{
    if (!encoder)
        return;
    ZSTD_freeCCtx(encoder->zstd);
    free(encoder->order.items);
    for (size_t column = 0; column < COLUMN_COUNT; column++)
        buffer_free(&encoder->columns[column]);
    for (size_t field = 0; field < FIELD_COUNT; field++)
        buffer_free(&encoder->fields[field]);
    free(encoder);
}

static uint32_t end_of_group(const struct batch_rows *rows, uint32_t first)
{
    uint32_t end = first + 1;

    while (end < rows->groups.count && rows->groups.items[end] == rows->groups.items[first])
        end++;
    return end;
}

/* A stable counting sort, which orders the groups by their first rows. */
static void order_by_group(const struct batch_rows *rows, uint32_t *order)
{
    const uint8_t *all = rows->groups.items;
    uint32_t places[UINT8_MAX + 1] = {0}, place = 0;
    uint8_t groups[UINT8_MAX + 1];
    size_t group_count = 0;

    for (uint32_t first = 0, end; first < rows->groups.count; first = end) {
        end = end_of_group(rows, first);
        if (!places[all[first]])
            groups[group_count++] = all[first];
        places[all[first]] += end - first;
    }
    for (size_t i = 0; i < group_count; i++) {
        uint32_t count = places[groups[i]];

        places[groups[i]] = place;
        place += count;
    }
    for (uint32_t first = 0, end; first < rows->groups.count; first = end) {
        uint32_t *next = order + places[all[first]];

        end = end_of_group(rows, first);
        places[all[first]] += end - first;
        for (uint32_t i = first; i < end; i++)
            *next++ = i;
    }
}

/* Returns value - *previous, and updates *previous. It wraps on overflow, as the reader's sum
 * does. */
static int64_t difference(int64_t value, int64_t *previous)
{
    int64_t result = (int64_t)((uint64_t)value - (uint64_t)*previous);

    *previous = value;
    return result;
}

static bool add_varint(struct buffer *column, uint64_t value)
{
    if (!buffer_reserve(column, VARINT_MAX_BYTES))
        return false;
    column->size = (size_t)(varint_put(column->data + column->size, value) - column->data);
    return true;
}

static bool spread_fields(struct columns_encoder *encoder, const struct batch_rows *rows,
                          const struct batch_row *row, int64_t *previous)
{
    struct fields fields;
    bool done = true;

    row_fields(rows, row, &fields);
    FIELDS_EACH (field, &fields)
        done &= add_varint(&encoder->fields[field],
                           varint_zigzag(difference(fields.value[field], &previous[field])));
    if (mask_has_extended(row->opening | row->closing)) {
        struct buffer *list = &encoder->fields[FIELD_EXTENDED];

        FIELDS_EACH_EXTENDED (field, &fields)
            done &= add_varint(list, varint_zigzag((int64_t)field));
        done &= add_varint(list, 0);
    }
    return done;
}

static inline bool are_alike(const struct batch_row *a, const struct batch_row *b)
{
    return a->process == b->process && a->thread == b->thread && a->category == b->category &&
           a->shape == b->shape && (a->opening | a->closing) == (b->opening | b->closing);
}

static bool add_run(struct buffer *runs, const struct batch_row *row, size_t count)
{
    const uint64_t values[RUN_VALUES] = {
        [RUN_ROWS] = count,
        [RUN_PROCESS] = row->process,
        [RUN_THREAD] = row->thread,
        [RUN_KIND] = (uint64_t)row->category * SHAPE_COUNT + row->shape,
        [RUN_PRESENT] = row->opening | row->closing,
    };
    bool done = true;

    for (size_t i = 0; i < RUN_VALUES; i++)
        done &= add_varint(runs, values[i]);
    return done;
}

static bool start_columns(struct columns_encoder *encoder, size_t rows)
{
    bool done = true;

    for (size_t field = 0; field < FIELD_COUNT; field++)
        encoder->fields[field].size = 0;
    for (size_t column = 0; column < COLUMN_COUNT; column++) {
        encoder->columns[column].size = 0;
        done &= buffer_reserve(&encoder->columns[column], rows * VARINT_MAX_BYTES);
    }
    return done;
}

static bool spread_rows(struct columns_encoder *encoder, const struct batch_rows *rows)
{
    const struct batch_row *all = rows->all.items;
    const uint32_t *order = encoder->order.items;
    struct buffer *columns = encoder->columns;
    size_t count = rows->all.count, run = 0;
    int64_t previous[FIELD_COUNT] = {0}, previous_start_ns = 0;
    struct last_durations last = {0};
    char *ends[COLUMN_COUNT];
    bool done = true;

    for (size_t column = NAME; column < COLUMN_COUNT; column++)
        ends[column] = columns[column].data;
    for (size_t i = 0; i < count; i++) {
        const struct batch_row *row = &all[order[i]];
        int64_t later_ns = difference(row->start_ns, &previous_start_ns);
        int64_t longer_ns =
            difference(row->end_ns - row->start_ns, last_duration_of(&last, row->name));

        __builtin_prefetch(&all[order[MIN(i + PREFETCH_ROWS, count - 1)]]);
        if (!are_alike(row, &all[order[run]])) {
            done &= add_run(&columns[RUNS], &all[order[run]], i - run);
            run = i;
        }
        if (row->shape == SHAPE_OPEN || row->shape == SHAPE_CLOSE)
            done &= add_varint(&columns[ID], row->id);
        if (row->opening | row->closing)
            done &= spread_fields(encoder, rows, row, previous);
        planes_put(&ends[NAME], row->name);
        planes_put(&ends[START], varint_zigzag(later_ns));
        planes_put(&ends[DURATION], varint_zigzag(longer_ns));
    }
    done &= add_run(&columns[RUNS], &all[order[run]], count - run);
    for (size_t column = NAME; column < COLUMN_COUNT; column++)
        columns[column].size = (size_t)(ends[column] - columns[column].data);
    return done;
}

/* Writes the tag and length of a length-delimited protobuf field. */
static char *put_head(char *at, int number, size_t size_bytes)
{
    *at++ = (char)(number << 3 | 2);
    return varint_put(at, size_bytes);
}

static void list_column(struct columns_encoder *encoder, int number, const struct buffer *bytes)
{
    struct column_part *part = &encoder->parts[encoder->part_count++];

    part->head_bytes = (size_t)(put_head(part->head, number, bytes->size) - part->head);
    part->bytes = bytes;
}

static void list_field(struct columns_encoder *encoder, enum field field)
{
    struct column_part *part = &encoder->parts[encoder->part_count++];
    const struct buffer *bytes = &encoder->fields[field];
    char inner[2 + 2 * VARINT_MAX_BYTES] = {FIELD_COLUMN_FIELD << 3};
    char *values = varint_put(inner + 1, field);
    size_t inner_bytes = (size_t)(put_head(values, FIELD_COLUMN_VALUES, bytes->size) - inner);
    char *end = put_head(part->head, COLUMNS_FIELDS, inner_bytes + bytes->size);

    memcpy(end, inner, inner_bytes);
    part->head_bytes = (size_t)(end - part->head) + inner_bytes;
    part->bytes = bytes;
}

/* Lists the parts of the message in order, and returns its size. */
static size_t list_parts(struct columns_encoder *encoder, const struct batch_rows *rows)
{
    size_t size = 0;

    encoder->part_count = 0;
    list_column(encoder, COLUMNS_NAMES, &rows->names.text);
    for (size_t column = 0; column < COLUMN_COUNT; column++)
        list_column(encoder, member_numbers[column], &encoder->columns[column]);
    for (enum field field = 0; field < FIELD_COUNT; field++) {
        if (encoder->fields[field].size)
            list_field(encoder, field);
    }
    for (size_t i = 0; i < encoder->part_count; i++)
        size += encoder->parts[i].head_bytes + encoder->parts[i].bytes->size;
    return size;
}

static bool compress(ZSTD_CCtx *zstd, const void *bytes, size_t size_bytes, ZSTD_EndDirective then,
                     struct buffer *out)
{
    ZSTD_inBuffer input = {bytes, size_bytes, 0};
    size_t left;

    do {
        if (!buffer_reserve(out, ZSTD_CStreamOutSize()))
            return false;
        ZSTD_outBuffer output = {out->data, out->capacity - 1, out->size};

        left = ZSTD_compressStream2(zstd, &output, &input, then);
        out->size = output.pos;
    } while (!ZSTD_isError(left) && (input.pos < input.size || (left && then != ZSTD_e_continue)));
    return !ZSTD_isError(left);
}

static bool compress_parts(struct columns_encoder *encoder, size_t size_bytes, struct buffer *out)
{
    ZSTD_CCtx_reset(encoder->zstd, ZSTD_reset_session_only);
    ZSTD_CCtx_setPledgedSrcSize(encoder->zstd, size_bytes);
    for (size_t i = 0; i < encoder->part_count; i++) {
        const struct column_part *part = &encoder->parts[i];
        const struct buffer *bytes = part->bytes;
        ZSTD_EndDirective then = bytes->size >= OWN_BLOCK_BYTES ? ZSTD_e_flush : ZSTD_e_continue;

        if (!compress(encoder->zstd, part->head, part->head_bytes, ZSTD_e_continue, out) ||
            !compress(encoder->zstd, bytes->data, bytes->size, then, out))
            return false;
    }
    return compress(encoder->zstd, NULL, 0, ZSTD_e_end, out);
}

bool columns_encoder_run(struct columns_encoder *encoder, const struct batch_rows *rows,
                         struct buffer *out)
{
    assert(rows->all.count && rows->groups.count == rows->all.count);
    out->size = 0;
    if (!ARRAY_RESERVE(encoder->order, rows->all.count) || !start_columns(encoder, rows->all.count))
        return false;
    order_by_group(rows, encoder->order.items);
    if (spread_rows(encoder, rows) && compress_parts(encoder, list_parts(encoder, rows), out))
        return true;
    out->size = 0;
    return false;
}
