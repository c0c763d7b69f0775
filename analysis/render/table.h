/* Lays out cells of text in aligned columns for a terminal. Running out of memory shows in
 * out->failed at table_finish(). */
#ifndef ANALYSIS_RENDER_TABLE_H
#define ANALYSIS_RENDER_TABLE_H

#include "base/buffer.h"

#define TABLE_MAX_COLUMNS 16

/* Set `alignments` to an 'l' or 'r' for each column, and leave the rest zero. */
struct text_table {
    const char *alignments;
    struct buffer cells; /* C strings, row by row */
    size_t count;
    size_t widths[TABLE_MAX_COLUMNS];
};

/* Fills the next cell, from left to right and then down. Control characters are escaped, and text
 * past 511 bytes is cut. */
void table_add(struct text_table *table, const char *format, ...) PRINTF_LIKE(2);

/* Fills a cell for each of the '|'-separated titles. */
void table_add_titles(struct text_table *table, const char *titles);

/* Appends the table to `out`, indented, and frees it. */
void table_finish(struct text_table *table, struct buffer *out);

#endif
