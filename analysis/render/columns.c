#include "analysis/render/columns.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/report/long_table.h"
#include "base/file.h"
#include "base/text.h"

#define MAX_CELL_CHARACTERS 80

struct text_column {
    const char *title, *key;
    bool is_text; /* and so aligned left */
};

static bool is_empty(const struct json_value *value)
{
    return !value || value->type == JSON_NULL || value->type == JSON_FALSE;
}

/* Splits `spec` in place into columns, keeps those that have a value in some row, and returns their
 * number. */
static size_t choose_columns(const struct json_value *rows, char *spec, struct text_column *columns)
{
    size_t count = 0;

    for (char *item; count < TABLE_MAX_COLUMNS && (item = strsep(&spec, "|"));) {
        struct text_column *column = &columns[count];
        const char *title = strsep(&item, "=");
        bool is_used = false;

        *column = (struct text_column){title, item ? item : title, false};
        JSON_EACH (row, rows) {
            const struct json_value *value = json_member(row, column->key);

            is_used |= !is_empty(value);
            column->is_text |= !is_empty(value) && value->type != JSON_NUMBER;
        }
        count += is_used;
    }
    return count;
}

/* The ending of the key gives the unit. Ranks and steps are labels, and get no thousands
 * separators. */
static void add_number(struct text_table *table, const char *key, const struct json_value *value)
{
    double number = strtod(value->text, NULL);
    const char *sign = number < 0 ? "-" : "";
    int64_t whole;
    bool is_whole = json_integer(value, &whole);
    bool is_label = text_ends_with(key, "rank") || !strcmp(key, "step");

    if (text_ends_with(key, "_ns"))
        table_add(table, "%s%s", sign, text_duration(fabs(number)).text);
    else if (text_ends_with(key, "bytes_per_s"))
        table_add(table, "%s%s", sign, text_rate(fabs(number)).text);
    else if (text_ends_with(key, "bytes"))
        table_add(table, "%s%s", sign, text_bytes(fabs(number)).text);
    else if (text_ends_with(key, "share"))
        table_add(table, "%.1f%%", fabs(number) < 0.0005 ? 0 : 100 * number);
    else if (text_ends_with(key, "flops") || text_ends_with(key, "flops_per_s"))
        table_add(table, "%s%s", text_flops(number).text, text_ends_with(key, "flops") ? "" : "/s");
    else if (is_whole && !is_label)
        table_add(table, "%s", text_count(whole).text);
    else
        table_add(table, is_whole ? "%.0f" : "%.4g", number);
}

static void add_cell(struct text_table *table, const char *title, const char *key,
                     const struct json_value *value)
{
    struct buffer text = {0};
    size_t size = 0;

    if (json_is(value, JSON_NUMBER)) {
        add_number(table, key, value);
        return;
    }
    if (json_is(value, JSON_TRUE))
        buffer_add_string(&text, title);
    else if (!is_empty(value))
        json_add_text(&text, value);
    else if (!json_is(value, JSON_FALSE))
        buffer_add_char(&text, '-');
    const char *all = buffer_string(&text);

    for (int characters = 0; all[size] && characters < MAX_CELL_CHARACTERS; characters++)
        size += MAX(text_sequence_length(all + size), 1);
    table_add(table, "%.*s%s", (int)size, all, all[size] ? "..." : "");
    buffer_free(&text);
}

void columns_add_cells(struct text_table *table, const struct json_value *row, const char *keys)
{
    struct path copy = path_format("%s", keys);

    for (char *rest = copy.text, *key; (key = strsep(&rest, "|"));)
        add_cell(table, key, key, json_member(row, key));
}

void columns_add_cut_note(struct buffer *out, size_t rows, size_t max_rows)
{
    if (rows > max_rows)
        buffer_printf(out, "  and %zu more, which --format json lists\n", rows - max_rows);
}

void columns_add_text(struct buffer *out, const struct json_value *result, const char *key,
                      const char *heading, const char *columns, size_t max_rows)
{
    const struct json_value *rows = json_member(result, key);
    struct path spec = path_format("%s", columns);
    struct text_column chosen[TABLE_MAX_COLUMNS];
    char alignments[TABLE_MAX_COLUMNS + 1] = {0};
    struct text_table table = {.alignments = alignments};
    size_t count = choose_columns(rows, spec.text, chosen), seen = 0;

    if (!count)
        return;
    for (size_t i = 0; i < count; i++)
        alignments[i] = chosen[i].is_text ? 'l' : 'r';
    for (size_t i = 0; i < count; i++) {
        const struct json_value *first = json_member(json_first(rows), chosen[i].key);
        bool is_flag = json_is(first, JSON_TRUE) || json_is(first, JSON_FALSE);

        table_add(&table, "%s", is_flag ? "" : chosen[i].title);
    }
    JSON_EACH (row, rows) {
        for (size_t i = 0; i < count && seen < max_rows; i++)
            add_cell(&table, chosen[i].title, chosen[i].key, json_member(row, chosen[i].key));
        seen++;
    }
    buffer_add_string(out, out->size ? "\n" : "");
    text_add_printable(out, heading);
    buffer_add_char(out, '\n');
    table_finish(&table, out);
    columns_add_cut_note(out, long_table_count(result, key), max_rows);
}

void columns_add_missing_data(struct buffer *out, const struct json_value *result)
{
    const struct json_value *sentences = json_member(result, "lacks");

    if (out->size && json_first(sentences))
        buffer_add_char(out, '\n');
    JSON_EACH (row, sentences) {
        columns_add_member(out, row, "text");
        buffer_add_char(out, '\n');
    }
}

static void add_printable(struct buffer *out, const struct json_value *value)
{
    struct buffer text = {0};

    json_add_text(&text, value);
    text_add_printable(out, buffer_string(&text));
    buffer_free(&text);
}

void columns_add_member(struct buffer *out, const struct json_value *object, const char *key)
{
    add_printable(out, json_member(object, key));
}

static void add_csv_field(struct buffer *out, const struct json_value *value)
{
    struct buffer text = {0};

    add_printable(&text, value);
    const char *all = buffer_string(&text);
    bool is_formula = json_is(value, JSON_STRING) && *all && strchr("=+-@", all[strspn(all, " ")]);
    const char *quote = is_formula || strpbrk(all, ",\";") ? "\"" : "";

    buffer_add_string(out, is_formula ? "\"'" : quote);
    for (const char *at = all; *at; at++) {
        if (*at == '"')
            buffer_add_char(out, '"');
        buffer_add_char(out, *at);
    }
    buffer_add_string(out, quote);
    buffer_free(&text);
}

void columns_add_csv_titles(struct buffer *out, const struct json_value *table,
                            struct string_table *titles)
{
    JSON_EACH (row, table) {
        JSON_EACH (member, row)
            string_table_add(titles, member->key, member->key_size);
    }
    for (size_t id = 1; id <= titles->offsets.count; id++)
        buffer_printf(out, "%s%s", string_table_get(titles, id),
                      id < titles->offsets.count ? "," : "\r\n");
    out->failed |= titles->text.failed;
}

void columns_add_csv_rows(struct buffer *out, const struct json_value *table,
                          const struct string_table *titles)
{
    JSON_EACH (row, table) {
        const struct json_value *member = json_first(row);

        for (size_t id = 1; id <= titles->offsets.count; id++) {
            const char *title = string_table_get(titles, id);

            if (!member || !json_key_is(member, title))
                member = json_member(row, title);
            if (member) {
                add_csv_field(out, member);
                member = json_after(row, member);
            }
            buffer_add_string(out, id < titles->offsets.count ? "," : "\r\n");
        }
    }
}
