/* Answers as JSON: an object whose members are values, or tables with a row on each line. Text, CSV
 * and HTML are all made from that. A key's ending gives its unit, as columns.h lists them. */
#ifndef ANALYSIS_REPORT_JSON_WRITER_H
#define ANALYSIS_REPORT_JSON_WRITER_H

#include "base/buffer.h"

/* A table: begin it, begin each row, and end it. */
void json_writer_table(struct buffer *out, const char *key);
void json_writer_row(struct buffer *out);
void json_writer_end_table(struct buffer *out);

/* These add a member to the row or object at hand. UNKNOWN, NAN and empty text become null. */
void json_writer_number(struct buffer *out, const char *key, int64_t value);
void json_writer_rate(struct buffer *out, const char *key, double value); /* as a whole number */
void json_writer_real(struct buffer *out, const char *key, double value); /* to six digits */
void json_writer_text(struct buffer *out, const char *key, const char *text);
void json_writer_flag(struct buffer *out, const char *key, bool value);

void json_writer_numbers(struct buffer *out, const char *key, const int *numbers, size_t count);

/* The caller adds the value, which must not end in a bracket that is still open. */
void json_writer_key(struct buffer *out, const char *key);

#endif
