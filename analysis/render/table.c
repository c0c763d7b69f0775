#include "analysis/render/table.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/array.h"
#include "base/text.h"

/* The width in characters: UTF-8 continuation bytes do not count. */
static size_t width_of(const char *text)
{
    size_t width = 0;

    for (; *text; text++)
        width += (*text & 0xc0) != 0x80;
    return width;
}

void table_add(struct text_table *table, const char *format, ...)
{
    size_t start = table->cells.size,
           *width = &table->widths[table->count % strlen(table->alignments)];
    char text[512];
    va_list args;

    assert(strlen(table->alignments) <= TABLE_MAX_COLUMNS);
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    text_add_printable(&table->cells, text);
    buffer_add_char(&table->cells, '\0');
    if (!table->cells.failed)
        *width = MAX(*width, width_of(table->cells.data + start));
    table->count++;
}

void table_add_titles(struct text_table *table, const char *titles)
{
    for (int size; *titles; titles += size + (titles[size] == '|')) {
        size = (int)strcspn(titles, "|");
        table_add(table, "%.*s", size, titles);
    }
}

void table_finish(struct text_table *table, struct buffer *out)
{
    size_t columns = strlen(table->alignments);
    const char *cell = table->cells.data;

    out->failed |= table->cells.failed;
    for (size_t i = 0; i < table->count && !out->failed; i++, cell += strlen(cell) + 1) {
        size_t column = i % columns;
        int padding = (int)(table->widths[column] - width_of(cell));
        int before = table->alignments[column] == 'r' ? padding : 0;

        buffer_printf(out, "  %*s%s%*s", before, "", cell, padding - before, "");
        if (column + 1 < columns)
            continue;
        while (out->size && out->data[out->size - 1] == ' ')
            out->size--;
        buffer_add_char(out, '\n');
    }
    buffer_free(&table->cells);
}
