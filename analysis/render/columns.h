/* An answer's tables as text for a terminal, and as CSV. */
#ifndef ANALYSIS_RENDER_COLUMNS_H
#define ANALYSIS_RENDER_COLUMNS_H

#include "merge/codec/json_value.h"

/* Appends a blank line, the heading and the first max_rows of the answer's table `key`, or nothing
 * if that is empty. `columns` is "title=key|title=key…", where "key" alone is its own title.
 *
 * A number is shown by the ending of its key: _ns as a time, bytes_per_s as a rate, bytes as a
 * size, _share as a percentage, flops as FLOPs and _flops_per_s as FLOP/s. A flag is its title or
 * empty, and a column that is empty in every row is left out. */
void columns_add_text(struct buffer *out, const struct json_value *answer, const char *key,
                      const char *heading, const char *columns, size_t max_rows);

/* Appends the texts of the answer's `lacks`, which say what to record. */
void columns_add_lacks(struct buffer *out, const struct json_value *answer);

/* Appends an object's member as printable text. */
void columns_add_member(struct buffer *out, const struct json_value *object, const char *key);

/* RFC 4180. Text that a spreadsheet would take for a formula gets an apostrophe before it. */
void columns_add_csv_titles(struct buffer *out, const struct json_value *table);
void columns_add_csv_rows(struct buffer *out, const struct json_value *table);

#endif
