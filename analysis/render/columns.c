#include "analysis/render/columns.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/render/table.h"
#include "analysis/report/long_table.h"
#include "base/text.h"

#define MAX_CELL_CHARACTERS 80

struct column {
    char title[32], key[48];
    bool is_text;
};

static bool is_empty(const struct json_value *value)
{
    return !value || value->type == JSON_NULL || value->type == JSON_FALSE;
}

static size_t choose_columns(const struct json_value *rows, const char *spec,
                             struct column *columns)
{
    size_t count = 0;

    for (size_t size; *spec && count < TABLE_MAX_COLUMNS; spec += size + (spec[size] == '|')) {
        struct column *column = &columns[count];
        bool is_used = false;

        size = strcspn(spec, "|");
        const char *equals = memchr(spec, '=', size), *key = equals ? equals + 1 : spec;

        text_copy(column->title,
                  MIN(sizeof(column->title), (equals ? (size_t)(equals - spec) : size) + 1), spec);
        text_copy(column->key, MIN(sizeof(column->key), size - (size_t)(key - spec) + 1), key);
        column->is_text = false;
        JSON_EACH (row, rows) {
            const struct json_value *value = json_member(row, column->key);

            is_used |= !is_empty(value);
            column->is_text |= !is_empty(value) && value->type != JSON_NUMBER;
        }
        count += is_used;
    }
    return count;
}

static void add_number(struct table *table, const char *key, const struct json_value *value)
{
    double number = strtod(value->text, NULL);
    const char *sign = number < 0 ? "-" : "";
    int64_t whole;

    if (text_ends_with(key, "_ns"))
        table_add(table, "%s%s", sign, text_duration(fabs(number)).text);
    else if (text_ends_with(key, "bytes_per_s"))
        table_add(table, "%s%s", sign, text_rate(fabs(number)).text);
    else if (text_ends_with(key, "bytes"))
        table_add(table, "%s%s", sign, text_bytes(fabs(number)).text);
    else if (text_ends_with(key, "share"))
        table_add(table, "%.1f%%", 100 * number);
    else if (text_ends_with(key, "flops") || text_ends_with(key, "flops_per_s"))
        table_add(table, "%s%s", text_flops(number).text, text_ends_with(key, "flops") ? "" : "/s");
    else if (json_integer(value, &whole) && !text_ends_with(key, "rank") &&
             strcmp(key, "step") != 0)
        table_add(table, "%s", text_count(whole).text);
    else
        table_add(table, json_integer(value, &whole) ? "%.0f" : "%.4g", number);
}

static void add_cell(struct table *table, const struct column *column,
                     const struct json_value *value)
{
    struct buffer text = {0};
    size_t size = 0;

    if (json_is(value, JSON_NUMBER)) {
        add_number(table, column->key, value);
        return;
    }
    if (json_is(value, JSON_TRUE))
        buffer_add_string(&text, column->title);
    else if (!json_is(value, JSON_FALSE))
        is_empty(value) ? buffer_add_char(&text, '-') : json_add_text(&text, value);
    const char *all = buffer_string(&text);

    for (int characters = 0; all[size] && characters < MAX_CELL_CHARACTERS; characters++)
        size += MAX(text_sequence_length(all + size), 1);
    table_add(table, "%.*s%s", (int)size, all, all[size] ? "..." : "");
    buffer_free(&text);
}

void columns_add_text(struct buffer *out, const struct json_value *answer, const char *key,
                      const char *heading, const char *columns, size_t max_rows)
{
    const struct json_value *rows = json_member(answer, key);
    struct column chosen[TABLE_MAX_COLUMNS];
    char alignments[TABLE_MAX_COLUMNS + 1] = {0};
    struct table table = {.alignments = alignments};
    size_t count = choose_columns(rows, columns, chosen), seen = 0;

    if (!count)
        return;
    for (size_t i = 0; i < count; i++)
        alignments[i] = chosen[i].is_text ? 'l' : 'r';
    for (size_t i = 0; i < count; i++) {
        enum json_type type = json_member(json_first(rows), chosen[i].key)
                                  ? json_member(json_first(rows), chosen[i].key)->type
                                  : JSON_NULL;
        table_add(&table, "%s", type == JSON_TRUE || type == JSON_FALSE ? "" : chosen[i].title);
    }
    JSON_EACH (row, rows) {
        for (size_t i = 0; i < count && seen < max_rows; i++)
            add_cell(&table, &chosen[i], json_member(row, chosen[i].key));
        seen++;
    }
    buffer_add_string(out, out->size ? "\n" : "");
    text_add_printable(out, heading);
    buffer_add_char(out, '\n');
    table_finish(&table, out);
    seen += (size_t)long_table_count_more(answer, key);
    if (seen > max_rows)
        buffer_printf(out, "  and %zu more, which --format json lists\n", seen - max_rows);
}

void columns_add_lacks(struct buffer *out, const struct json_value *answer)
{
    const struct json_value *lacks = json_member(answer, "lacks");
    struct buffer text = {0};

    JSON_EACH (row, lacks) {
        text.size = 0;
        json_add_text(&text, json_member(row, "text"));
        buffer_add_string(out, out->size && row == lacks + 1 ? "\n" : "");
        text_add_printable(out, buffer_string(&text));
        buffer_add_char(out, '\n');
    }
    buffer_free(&text);
}

void columns_add_member(struct buffer *out, const struct json_value *object, const char *key)
{
    struct buffer text = {0};

    json_add_text(&text, json_member(object, key));
    text_add_printable(out, buffer_string(&text));
    buffer_free(&text);
}

static void add_field(struct buffer *out, const struct json_value *value)
{
    struct buffer raw = {0}, text = {0};

    json_add_text(&raw, value);
    text_add_printable(&text, buffer_string(&raw));
    const char *all = buffer_string(&text);
    bool is_formula = json_is(value, JSON_STRING) && *all && strchr("=+-@", all[strspn(all, " ")]);
    bool quoted = is_formula || strpbrk(all, ",\";");

    buffer_add_string(out, !quoted ? "" : is_formula ? "\"'" : "\"");
    for (const char *at = all; *at; at++)
        buffer_add(out, *at == '"' ? "\"\"" : at, 1 + (*at == '"'));
    buffer_add_string(out, quoted ? "\"" : "");
    buffer_free(&raw);
    buffer_free(&text);
}

void columns_add_csv_titles(struct buffer *out, const struct json_value *table)
{
    const struct json_value *first = json_first(table);

    JSON_EACH (member, first) {
        struct json_value key = json_key_of(member);

        add_field(out, &key);
        buffer_add_string(out, json_after(first, member) ? "," : "\r\n");
    }
}

void columns_add_csv_rows(struct buffer *out, const struct json_value *table)
{
    JSON_EACH (row, table) {
        JSON_EACH (member, row) {
            add_field(out, member);
            buffer_add_string(out, json_after(row, member) ? "," : "\r\n");
        }
    }
}
