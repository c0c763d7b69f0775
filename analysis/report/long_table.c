#include "analysis/report/long_table.h"

#include "analysis/report/json_writer.h"
#include "base/file.h"

/* More than text shows of any table; the most is eight courses of memory. */
#define ROWS_IN_JSON 2048

#define PART_BYTES (64 << 10)
#define MEMORY_BYTES (4 << 20)

static struct path more_key(const char *key)
{
    return path_format("more %s", key);
}

struct long_table long_table_begin(struct report *report, struct buffer *json, const char *key)
{
    json_writer_table(json, key);
    return (struct long_table){report, json, .rest.key = key};
}

static void set_aside(struct long_table *table)
{
    struct report *report = table->report;

    if (!report->more_rows)
        report->more_rows = spill_buffer_create(
            &(struct sort_budget){MEMORY_BYTES, path_temporary_directory()}, 100);
    json_writer_end_table(&table->part);
    table->json->failed |= !report->more_rows || table->part.failed;
    if (!table->json->failed) {
        int64_t offset =
            spill_buffer_add_sized(report->more_rows, table->part.data, table->part.size);

        table->rest.first = table->rest.parts++ ? table->rest.first : offset;
    }
    table->part.size = 0;
}

struct buffer *long_table_row(struct long_table *table)
{
    struct buffer *out = table->rows++ < ROWS_IN_JSON ? table->json : &table->part;

    if (table->part.size >= PART_BYTES)
        set_aside(table);
    if (out == &table->part && !out->size)
        buffer_add_char(out, '[');
    json_writer_row(out);
    return out;
}

void long_table_end(struct long_table *table)
{
    json_writer_end_table(table->json);
    if (table->rows <= ROWS_IN_JSON)
        return;
    set_aside(table);
    buffer_free(&table->part);
    json_writer_number(table->json, more_key(table->rest.key).text, table->rows - ROWS_IN_JSON);
    table->json->failed |= !ARRAY_PUSH(table->report->table_rests, table->rest);
}

int64_t long_table_count_more(const struct json_value *answer, const char *key)
{
    return json_number_or(json_member(answer, more_key(key).text), 0);
}

static int write_rest(const struct report *report, const struct table_rest *rest,
                      const struct text_sink *sink, struct error *err)
{
    int64_t offset = rest->first;
    int rc = 0;

    for (int64_t i = 0; i < rest->parts && rc == 0; i++) {
        size_t size;
        const char *part = spill_buffer_get_sized(report->more_rows, offset, &size);

        rc = part ? sink->write(sink->context, part, size, err)
                  : spill_buffer_check(report->more_rows, err);
        offset += (int64_t)(sizeof(uint32_t) + size);
    }
    return rc;
}

int long_table_write_more(const struct report *report, const char *key,
                          const struct text_sink *sink, struct error *err)
{
    for (size_t i = 0; i < report->table_rests.count; i++) {
        if (!strcmp(report->table_rests.items[i].key, key))
            return write_rest(report, &report->table_rests.items[i], sink, err);
    }
    return 0;
}

static int write_as_further_rows(void *context, const char *part, size_t size_bytes,
                                 struct error *err)
{
    const struct text_sink *sink = context;
    int rc = sink->write(sink->context, ",", 1, err);

    return rc < 0 ? rc : sink->write(sink->context, part + 1, size_bytes - 2, err);
}

/* Finds the first bracket that closes a table with more rows. No string can imitate what follows
 * that, since its quotes would be escaped. */
static const struct table_rest *find_rest(const struct report *report, const char *from,
                                          const char *end, const char **bracket, const char **after)
{
    const struct table_rest *first = NULL;

    *bracket = *after = end;
    for (size_t i = 0; i < report->table_rests.count; i++) {
        const struct table_rest *rest = &report->table_rests.items[i];
        struct path sign = path_format("], \"%s\": ", more_key(rest->key).text);
        const char *at = memmem(from, (size_t)(*bracket - from), sign.text, strlen(sign.text));

        if (!at)
            continue;
        first = rest;
        *bracket = at;
        for (*after = at + strlen(sign.text); *after < end && **after >= '0' && **after <= '9';)
            ++*after;
    }
    return first;
}

int long_table_write_json(const struct report *report, const struct buffer *json,
                          const struct text_sink *sink, struct error *err)
{
    const struct text_sink as_rows = {write_as_further_rows, (void *)sink};
    const char *end = json->data + json->size, *bracket, *after;
    int rc = 0;

    for (const char *at = json->data; at < end && rc == 0; at = after) {
        const struct table_rest *rest = find_rest(report, at, end, &bracket, &after);

        rc = sink->write(sink->context, at, (size_t)(bracket - at), err);
        if (rc == 0 && rest && (rc = write_rest(report, rest, &as_rows, err)) == 0)
            rc = sink->write(sink->context, "]", 1, err);
    }
    return rc;
}
