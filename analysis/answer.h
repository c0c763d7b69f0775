/* Answers as JSON: an object whose members are values, or tables with a row on each line. Text, CSV
 * and HTML are all made from that. A key's ending gives its unit, as columns.h lists them. */
#ifndef ANALYSIS_ANSWER_H
#define ANALYSIS_ANSWER_H

#include "base/buffer.h"

/* A table: begin it, begin each row, and end it. */
void answer_table(struct buffer *out, const char *key);
void answer_row(struct buffer *out);
void answer_end_table(struct buffer *out);

/* These add a member to the row or object at hand. UNKNOWN, NAN and empty text become null. */
void answer_number(struct buffer *out, const char *key, int64_t value);
void answer_rate(struct buffer *out, const char *key, double value); /* as a whole number */
void answer_real(struct buffer *out, const char *key, double value); /* to six digits */
void answer_text(struct buffer *out, const char *key, const char *text);
void answer_flag(struct buffer *out, const char *key, bool value);

void answer_numbers(struct buffer *out, const char *key, const int *numbers, size_t count);

/* The caller adds the value, which must not end in a bracket that is still open. */
void answer_key(struct buffer *out, const char *key);

#endif
