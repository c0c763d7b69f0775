#include "collector/cli/write_result.h"

#include <stdlib.h>
#include <unistd.h>

#include "analysis/render/columns.h"
#include "analysis/render/html.h"
#include "base/file.h"
#include "merge/codec/json_scan.h"

#define WRITE_BYTES (64 << 10)

struct delivery {
    struct draft *draft; /* NULL for standard output */
    struct buffer out;   /* not written yet */
    struct json_scan scan;
    struct buffer rows;
};

static int flush(struct delivery *delivery, size_t least_bytes, struct error *err)
{
    struct buffer *out = &delivery->out;
    size_t size = out->size;

    if (out->failed || size < least_bytes)
        return out->failed ? error_no_memory(err) : 0;
    out->size = 0;
    if (delivery->draft)
        return draft_write(delivery->draft, out->data, size, err);
    if (file_write_all(STDOUT_FILENO, out->data, size) < 0)
        return error_system(err, "cannot write to standard output");
    return 0;
}

static int write_text(void *context, const char *text, size_t size_bytes, struct error *err)
{
    struct delivery *delivery = context;

    buffer_add(&delivery->out, text, size_bytes);
    return flush(delivery, WRITE_BYTES, err);
}

static int write_as_csv(void *context, const char *rows, size_t size_bytes, struct error *err)
{
    struct delivery *delivery = context;

    delivery->rows.size = 0;
    buffer_add(&delivery->rows, rows, size_bytes);
    if (!json_scan_buffer(&delivery->scan, &delivery->rows))
        return error_no_memory(err);
    columns_add_csv_rows(&delivery->out, delivery->scan.values.items);
    return flush(delivery, WRITE_BYTES, err);
}

static int reject_table(const char *key, const struct json_value *answer, struct error *err)
{
    struct buffer keys = {0};

    JSON_EACH (member, answer) {
        if (member->type == JSON_ARRAY)
            buffer_printf(&keys, "%s%.*s", keys.size ? ", " : "", (int)member->key_size,
                          member->key);
    }
    error_format(err, "there is no table '%s'; --table takes %s", key, buffer_string(&keys));
    buffer_free(&keys);
    return -EINVAL;
}

static int write_csv(struct delivery *delivery, const struct report *report, const char *key,
                     struct error *err)
{
    const struct json_value *table = json_member(delivery->scan.values.items, key);

    if (!json_is(table, JSON_ARRAY) && !json_is(table, JSON_NULL))
        return reject_table(key, delivery->scan.values.items, err);
    columns_add_csv_titles(&delivery->out, table);
    columns_add_csv_rows(&delivery->out, table);
    return long_table_write_more(report, key, &(struct text_sink){write_as_csv, delivery}, err);
}

static void add_text(const struct command *command, const struct report *report,
                     const struct json_value *answer, struct buffer *out)
{
    if (command->add_text_with_report)
        command->add_text_with_report(report, answer, out);
    else
        command->add_text(answer, out);
    columns_add_lacks(out, answer);
}

static int write_format(struct delivery *delivery, const struct command *command,
                        const struct command_request *request, const struct report *report,
                        struct buffer *json, struct error *err)
{
    const struct text_sink sink = {write_text, delivery};

    if (request->format == FORMAT_JSON)
        return long_table_write_json(report, json, &sink, err);
    if (request->format == FORMAT_OWN && !command->add_own)
        return render_html(report, json, &sink, err);
    if (!json_scan_buffer(&delivery->scan, json))
        return error_no_memory(err);
    if (request->format == FORMAT_CSV)
        return write_csv(delivery, report, request->table ? request->table : command->table, err);
    if (request->format == FORMAT_OWN)
        command->add_own(delivery->scan.values.items, &delivery->out);
    else
        add_text(command, report, delivery->scan.values.items, &delivery->out);
    return 0;
}

int delivery_write(const struct command *command, const struct command_request *request,
                   const struct report *report, struct buffer *json, struct error *err)
{
    struct draft draft;
    struct delivery delivery = {request->out ? &draft : NULL,
                                .scan.recorded_depth = JSON_MAX_DEPTH};
    int rc = json->failed ? error_no_memory(err) : 0;

    if (rc == 0 && report->more_rows)
        rc = spill_buffer_check(report->more_rows, err);
    if (rc == 0 && request->out)
        rc = draft_open(&draft, request->out, 0600, err);
    if (rc < 0)
        return rc;
    rc = write_format(&delivery, command, request, report, json, err);
    if (rc == 0)
        rc = flush(&delivery, 1, err);
    buffer_free(&delivery.out);
    buffer_free(&delivery.rows);
    free(delivery.scan.values.items);
    return request->out ? draft_close(&draft, rc, err) : rc;
}
