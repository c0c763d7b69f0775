#include "analysis/report/long_table.h"

#include <assert.h>
#include <stdlib.h>

#include "analysis/report/json_writer.h"
#include "base/file.h"
#include "merge/codec/json_scan.h"

/* The rows that stay in memory. The text of an analysis must need no more than these; the most that
 * one needs is eight time series of memory use. */
#define ROWS_IN_JSON 2048

/* What follows the last row in memory of a table that has spilled. No string in the JSON can be
 * mistaken for it, since its quote would be escaped. */
#define MARKER "], \"more "

#define BATCH_BYTES (64 << 10)
#define MEMORY_BYTES (4 << 20)

static struct path more_key(const char *key)
{
    return path_format("more %s", key);
}

struct long_table long_table_begin(struct report *report, struct buffer *json, const char *key)
{
    json_writer_table(json, key);
    return (struct long_table){report, json, .spilled.key = key};
}

/* Appends the current batch, as a JSON array, to the spill file. The batches of one table are
 * contiguous there, so only one long table may be open at a time. */
static void spill_batch(struct long_table *table)
{
    struct report *report = table->report;

    assert(report);
    if (!report->spilled_rows)
        report->spilled_rows = spill_buffer_create(
            &(struct sort_budget){MEMORY_BYTES, path_temporary_directory()}, 100);
    json_writer_end_table(&table->batch);
    table->json->failed |= !report->spilled_rows || table->batch.failed;
    if (!table->json->failed) {
        int64_t offset =
            spill_buffer_add_sized(report->spilled_rows, table->batch.data, table->batch.size);

        if (table->spilled.batches++ == 0)
            table->spilled.first_offset = offset;
    }
    table->batch.size = 0;
}

struct buffer *long_table_row(struct long_table *table)
{
    bool spills = table->report && table->rows++ >= ROWS_IN_JSON;
    struct buffer *out = spills ? &table->batch : table->json;

    if (table->batch.size >= BATCH_BYTES)
        spill_batch(table);
    if (spills && !out->size)
        buffer_add_char(out, '[');
    json_writer_row(out);
    return out;
}

void long_table_end(struct long_table *table)
{
    json_writer_end_table(table->json);
    if (table->rows <= ROWS_IN_JSON)
        return;
    spill_batch(table);
    buffer_free(&table->batch);
    json_writer_number(table->json, more_key(table->spilled.key).text, table->rows - ROWS_IN_JSON);
    table->json->failed |= !ARRAY_PUSH(table->report->spilled_tables, table->spilled);
}

size_t long_table_count(const struct json_value *result, const char *key)
{
    const struct json_value *rows = json_member(result, key);
    size_t count = (size_t)json_number_or(json_member(result, more_key(key).text), 0);

    JSON_EACH (row, rows)
        count++;
    return count;
}

/* Writes each spilled batch of the table `key` to the sink. `key` ends at a quote or its end. */
static int write_batches(const struct report *report, const char *key, const struct text_sink *sink,
                         struct error *err)
{
    const struct spilled_table *spilled = report->spilled_tables.items;
    size_t key_size = strcspn(key, "\"");
    int rc = 0;

    while (spilled < ARRAY_END(report->spilled_tables) &&
           (strlen(spilled->key) != key_size || memcmp(spilled->key, key, key_size) != 0))
        spilled++;
    if (spilled == ARRAY_END(report->spilled_tables))
        return 0;
    for (int64_t i = 0, offset = spilled->first_offset; i < spilled->batches && rc == 0; i++) {
        size_t size;
        const char *batch = spill_buffer_get_sized(report->spilled_rows, offset, &size);

        rc = batch ? sink->write(sink->context, batch, size, err)
                   : spill_buffer_check(report->spilled_rows, err);
        offset += (int64_t)(sizeof(uint32_t) + size);
    }
    return rc;
}

struct batch_parser {
    long_table_visitor *visit;
    void *context;
    struct buffer text;
    struct json_scan scan;
};

static int parse_batch(void *context, const char *batch, size_t size_bytes, struct error *err)
{
    struct batch_parser *parser = context;

    parser->text.size = 0;
    buffer_add(&parser->text, batch, size_bytes);
    if (!json_scan_buffer(&parser->scan, &parser->text))
        return error_no_memory(err);
    return parser->visit(parser->context, parser->scan.values.items, err);
}

int long_table_visit(const struct report *report, const struct json_value *result, const char *key,
                     long_table_visitor *visit, void *context, struct error *err)
{
    struct batch_parser parser = {visit, context, .scan.recorded_depth = JSON_MAX_DEPTH};
    int rc = visit(context, json_member(result, key), err);

    if (rc == 0)
        rc = write_batches(report, key, &(struct text_sink){parse_batch, &parser}, err);
    buffer_free(&parser.text);
    free(parser.scan.values.items);
    return rc;
}

/* Writes a batch without its brackets, so that it continues the table's array. */
static int write_as_further_rows(void *context, const char *batch, size_t size_bytes,
                                 struct error *err)
{
    const struct text_sink *sink = context;
    int rc = sink->write(sink->context, ",", 1, err);

    return rc < 0 ? rc : sink->write(sink->context, batch + 1, size_bytes - 2, err);
}

int long_table_write_json(const struct report *report, const struct buffer *json,
                          const struct text_sink *sink, struct error *err)
{
    const struct text_sink as_rows = {write_as_further_rows, (void *)sink};
    const char *at = json->data, *end = at + json->size;
    int rc = 0;

    for (const char *marker;
         rc == 0 && (marker = memmem(at, (size_t)(end - at), MARKER, strlen(MARKER)));) {
        rc = sink->write(sink->context, at, (size_t)(marker - at), err);
        if (rc == 0)
            rc = write_batches(report, marker + strlen(MARKER), &as_rows, err);
        if (rc == 0)
            rc = sink->write(sink->context, "]", 1, err);
        /* Skip the member "more KEY". */
        at = marker + strcspn(marker, ":");
        at += strspn(at, ": 0123456789");
    }
    return rc < 0 ? rc : sink->write(sink->context, at, (size_t)(end - at), err);
}
