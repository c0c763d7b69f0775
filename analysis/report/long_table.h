/* A table of the result that can be too long for memory, since its rows grow with the steps, the
 * ranks or the pairs of ranks.
 *
 * The first rows go into the JSON as usual (json_writer.h). The others spill, in batches, to a
 * temporary file that the report owns, and a member "more KEY" after the table counts them.
 * long_table_write_json() puts them back in place of that member, so users never see it. */
#ifndef ANALYSIS_REPORT_LONG_TABLE_H
#define ANALYSIS_REPORT_LONG_TABLE_H

#include "analysis/report/report.h"
#include "merge/codec/json_value.h"

struct long_table {
    struct report *report;
    struct buffer *json;
    struct spilled_table spilled;
    int64_t rows;
    struct buffer batch; /* the batch of rows that will be spilled next */
};

/* Starts the table `key` in `json`. `key` must outlive the report. With a NULL report nothing
 * spills. A failure shows in json->failed, or when the rows are read back. */
struct long_table long_table_begin(struct report *report, struct buffer *json, const char *key);

/* Starts a row, and returns the buffer to add its members to. */
struct buffer *long_table_row(struct long_table *table);
void long_table_end(struct long_table *table);

/* The number of rows of any table of the parsed result, including the spilled ones. */
size_t long_table_count(const struct json_value *result, const char *key);

/* `rows` is a JSON array that is valid only during the call. */
typedef int long_table_visitor(void *context, const struct json_value *rows, struct error *err);

/* Calls `visit` with the rows that are in the parsed result, and then with each spilled batch. */
int long_table_visit(const struct report *report, const struct json_value *result, const char *key,
                     long_table_visitor *visit, void *context, struct error *err);

/* Takes output a piece at a time. */
struct text_sink {
    int (*write)(void *context, const char *text, size_t size_bytes, struct error *err);
    void *context;
};

/* Writes `json` to the sink, with the spilled rows of every table put back. */
int long_table_write_json(const struct report *report, const struct buffer *json,
                          const struct text_sink *sink, struct error *err);

#endif
