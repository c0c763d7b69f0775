#include "collector/cli/write_result.h"

#include <stdlib.h>
#include <unistd.h>

#include "analysis/render/columns.h"
#include "analysis/render/html.h"
#include "analysis/render/json.h"
#include "analysis/render/text.h"
#include "analysis/report/failure.h"
#include "base/log.h"
#include "base/text.h"
#include "merge/codec/json_scan.h"

#define WRITE_BYTES (64 << 10)

struct result_output {
    struct string_table csv_titles;
    struct atomic_file *file; /* NULL for standard output */
    struct buffer out;        /* not written yet */
};

/* Writes out what is buffered, if it is at least `least_bytes`. */
static int flush(struct result_output *output, size_t least_bytes, struct error *err)
{
    struct buffer *out = &output->out;
    size_t size = out->size;

    if (out->failed)
        return error_no_memory(err);
    if (size < least_bytes)
        return 0;
    out->size = 0;
    if (output->file)
        return atomic_file_write(output->file, out->data, size, err);
    if (file_write_all(STDOUT_FILENO, out->data, size) < 0)
        return error_system(err, "cannot write to standard output");
    return 0;
}

static int write_text(void *context, const char *text, size_t size_bytes, struct error *err)
{
    struct result_output *output = context;

    buffer_add(&output->out, text, size_bytes);
    return flush(output, WRITE_BYTES, err);
}

static int write_csv_rows(void *context, const struct json_value *rows, struct error *err)
{
    struct result_output *output = context;

    columns_add_csv_rows(&output->out, rows, &output->csv_titles);
    return flush(output, WRITE_BYTES, err);
}

static int reject_table(const char *key, const struct json_value *result, struct error *err)
{
    struct buffer keys = {0};

    JSON_EACH (member, result) {
        if (member->type == JSON_ARRAY)
            buffer_printf(&keys, "%s%.*s", keys.size ? ", " : "", (int)member->key_size,
                          member->key);
    }
    error_format(err, "there is no table '%s'; --table takes %s", key, buffer_string(&keys));
    buffer_free(&keys);
    return -EINVAL;
}

static int write_csv(struct result_output *output, const struct report *report,
                     const struct json_value *result, const char *key, struct error *err)
{
    const struct json_value *table = json_member(result, key);

    if (!json_is(table, JSON_ARRAY) && !json_is(table, JSON_NULL))
        return reject_table(key, result, err);
    columns_add_csv_titles(&output->out, table, &output->csv_titles);
    return long_table_visit(report, result, key, write_csv_rows, output, err);
}

/* Says that the job failed or hung, if it did. */
static void add_failure(const struct report *report, struct buffer *out)
{
    struct buffer verdict = {0};

    if (failure_add_verdict(report, &verdict) != OUTCOME_INCONCLUSIVE) {
        text_add_printable(out, buffer_string(&verdict));
        buffer_add_string(out, "\n\n");
    }
    buffer_free(&verdict);
}

static int add_text(const struct analysis_command *command, const struct report *report,
                    const struct json_value *result, struct buffer *out, struct error *err)
{
    if (command->add_verdict)
        command->add_verdict(result, out);
    int rc = render_text(report, result, command->parts, out, err);

    for (const struct analysis_entry *entry = command->analyses; entry->analysis; entry++) {
        if (entry->add_text)
            entry->add_text(result, out);
    }
    columns_add_missing_data(out, result);
    return rc;
}

/* The tables separate themselves from what is before them, so they start with an empty buffer. */
static int write_as_text(struct result_output *output, const struct analysis_command *command,
                         const struct report *report, const struct json_value *result,
                         struct error *err)
{
    if (!command->add_verdict)
        add_failure(report, &output->out);
    int rc = flush(output, 1, err);

    return rc < 0 ? rc : add_text(command, report, result, &output->out, err);
}

/* For the formats that are made from the parsed JSON. */
static int write_parsed(struct result_output *output, const struct analysis_command *command,
                        const struct command_request *request, const struct report *report,
                        struct buffer *json, struct error *err)
{
    const char *table = request->table ? request->table : command->table;
    struct json_scan scan = {.recorded_depth = JSON_MAX_DEPTH};
    int rc = 0;

    /* CSV and folded stacks have no place to say what data is missing. */
    for (size_t i = 0;
         request->format != FORMAT_TEXT && !command->brief && i < report->missing.count; i++)
        log_warning("%s", trace_name(&report->trace, report->missing.items[i]));
    if (!json_scan_buffer(&scan, json))
        rc = error_no_memory(err);
    else if (request->format == FORMAT_TEXT)
        rc = write_as_text(output, command, report, scan.values.items, err);
    else if (request->format == FORMAT_CSV)
        rc = write_csv(output, report, scan.values.items, table, err);
    else
        command->add_own(scan.values.items, &output->out);
    free(scan.values.items);
    return rc;
}

int write_result(const struct analysis_command *command, const struct command_request *request,
                 struct report *report, struct error *err)
{
    bool is_html = request->format == FORMAT_OWN && !command->add_own;
    struct atomic_file file;
    struct result_output output = {0};
    const struct text_sink sink = {write_text, &output};
    struct buffer json = {0};

    if (is_html)
        render_html_prepare(report);
    render_json_result(
        report, command->parts | (request->format == FORMAT_TEXT ? PART_FOR_TEXT : 0), &json);
    int rc = json.failed ? error_no_memory(err) : 0;

    if (rc == 0 && report->spilled_rows)
        rc = spill_buffer_check(report->spilled_rows, err);
    if (rc == 0 && request->out && (rc = atomic_file_open(&file, request->out, 0600, err)) == 0)
        output.file = &file;
    if (rc == 0 && is_html)
        rc = render_html(report, &json, &sink, err);
    else if (rc == 0 && request->format == FORMAT_JSON)
        rc = long_table_write_json(report, &json, &sink, err);
    else if (rc == 0)
        rc = write_parsed(&output, command, request, report, &json, err);
    if (rc == 0)
        rc = flush(&output, 1, err);
    buffer_free(&output.out);
    string_table_free(&output.csv_titles);
    buffer_free(&json);
    return output.file ? atomic_file_close(&file, rc, err) : rc;
}
