/* Writes a result as JSON: an object whose members are values, or tables with one row on each line.
 * Text, CSV and HTML are all made from that. The ending of a key gives its unit; see
 * render/columns.h.
 *
 * Commas are placed by looking at the buffer's last character. Keys are not escaped. Running out of
 * memory sets out->failed. */
#ifndef ANALYSIS_REPORT_JSON_WRITER_H
#define ANALYSIS_REPORT_JSON_WRITER_H

#include "base/buffer.h"

/* To write a table, call json_writer_table(), then json_writer_row() before the members of each
 * row, and then json_writer_end_table(). */
void json_writer_table(struct buffer *out, const char *key);
void json_writer_row(struct buffer *out);
void json_writer_end_table(struct buffer *out);

/* These add a member to the current row or object. UNKNOWN, NAN and empty text become null. */
void json_writer_number(struct buffer *out, const char *key, int64_t value);
void json_writer_rate(struct buffer *out, const char *key, double value); /* as a whole number */
void json_writer_real(struct buffer *out, const char *key, double value); /* to six digits */
void json_writer_text(struct buffer *out, const char *key, const char *text);
void json_writer_flag(struct buffer *out, const char *key, bool value);

void json_writer_numbers(struct buffer *out, const char *key, const int *numbers, size_t count);

/* Adds only the key. The caller appends a complete value. */
void json_writer_key(struct buffer *out, const char *key);

#endif
