/* Renders the tables of a parsed JSON result as aligned text for a terminal, or as CSV. Control
 * characters in names are escaped. Running out of memory sets out->failed. */
#ifndef ANALYSIS_RENDER_COLUMNS_H
#define ANALYSIS_RENDER_COLUMNS_H

#include "analysis/render/table.h"
#include "merge/codec/json_value.h"

/* Appends a blank line, the heading and the first `max_rows` rows of the result's table `key`.
 * Appends nothing if the table is empty. `columns` is "title=key|title=key...", where a key alone
 * is its own title. A column that is empty in every row is left out.
 *
 * The ending of a key decides how its number is shown: _ns as a time, bytes_per_s as a rate, bytes
 * as a size, share as a percentage, flops as FLOPs and flops_per_s as FLOP/s. A flag shows its
 * title if it is true, and nothing otherwise. */
void columns_add_text(struct buffer *out, const struct json_value *result, const char *key,
                      const char *heading, const char *columns, size_t max_rows);

/* Fills a cell for each of the '|'-separated keys of `row`, formatted in the same way. */
void columns_add_cells(struct text_table *table, const struct json_value *row, const char *keys);

/* Appends the line that says how many rows were cut, if any were. */
void columns_add_cut_note(struct buffer *out, size_t rows, size_t max_rows);

/* Appends the result's `lacks`: sentences that say what data is missing, and how to record it. */
void columns_add_missing_data(struct buffer *out, const struct json_value *result);

/* Appends an object's member as printable text. */
void columns_add_member(struct buffer *out, const struct json_value *object, const char *key);

/* CSV as in RFC 4180. The first function puts every key of the table's rows into the empty
 * `titles`. A row that lacks one gets an empty cell. Text that a spreadsheet would run as a formula
 * gets a leading apostrophe. */
void columns_add_csv_titles(struct buffer *out, const struct json_value *table,
                            struct string_table *titles);
void columns_add_csv_rows(struct buffer *out, const struct json_value *table,
                          const struct string_table *titles);

#endif
