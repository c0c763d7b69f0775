/* A table of an answer whose rows grow with the steps, the ranks or their pairs. Its first rows
 * are in the JSON, as answer.h writes them. The others wait in a temporary file, and the member
 * "more KEY" that follows the table counts them, until long_table_write_json() puts them back. */
#ifndef ANALYSIS_REPORT_LONG_TABLE_H
#define ANALYSIS_REPORT_LONG_TABLE_H

#include "analysis/report/report.h"
#include "merge/codec/json_value.h"

struct long_table {
    struct report *report;
    struct buffer *json;
    struct table_rest rest;
    int64_t rows;
    struct buffer part; /* the rows since the last that were set aside */
};

/* `key` must be a literal. Failures show when the rows are read back, or in json->failed. */
struct long_table long_table_begin(struct report *report, struct buffer *json, const char *key);

/* Returns where to add the row's members. */
struct buffer *long_table_row(struct long_table *table);
void long_table_end(struct long_table *table);

/* How many rows of a table the parsed JSON lacks. */
int64_t long_table_count_more(const struct json_value *answer, const char *key);

struct text_sink {
    int (*write)(void *context, const char *text, size_t size_bytes, struct error *err);
    void *context;
};

/* Passes on those rows in parts, each a JSON array. */
int long_table_write_more(const struct report *report, const char *key,
                          const struct text_sink *sink, struct error *err);

/* Passes on the whole JSON, with all rows. */
int long_table_write_json(const struct report *report, const struct buffer *json,
                          const struct text_sink *sink, struct error *err);

#endif
