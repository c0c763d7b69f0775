#include "analysis/report/json_writer.h"

#include <math.h>

#include "base/text.h"
#include "merge/trace.h"

static char last_of(const struct buffer *out)
{
    return (char)(out->size ? out->data[out->size - 1] : '{');
}

void json_writer_table(struct buffer *out, const char *key)
{
    buffer_printf(out, "%s\n \"%s\": [", last_of(out) == '{' ? "" : ",", key);
}

void json_writer_row(struct buffer *out)
{
    buffer_add_string(out, last_of(out) == '[' ? "\n  {" : "},\n  {");
}

void json_writer_end_table(struct buffer *out)
{
    buffer_add_string(out, last_of(out) == '[' ? "]" : "}]");
}

void json_writer_key(struct buffer *out, const char *key)
{
    buffer_add_string(out, last_of(out) == '{' ? "\"" : ", \"");
    buffer_add_string(out, key);
    buffer_add_string(out, "\": ");
}

void json_writer_number(struct buffer *out, const char *key, int64_t value)
{
    json_writer_key(out, key);
    if (value == UNKNOWN)
        buffer_add_string(out, "null");
    else
        buffer_add_int(out, value);
}

void json_writer_rate(struct buffer *out, const char *key, double value)
{
    json_writer_key(out, key);
    buffer_printf(out, isfinite(value) ? "%.0f" : "null", value);
}

void json_writer_real(struct buffer *out, const char *key, double value)
{
    json_writer_key(out, key);
    buffer_printf(out, isfinite(value) ? "%.6g" : "null", value);
}

void json_writer_text(struct buffer *out, const char *key, const char *text)
{
    json_writer_key(out, key);
    if (text && *text)
        text_add_json(out, text);
    else
        buffer_add_string(out, "null");
}

void json_writer_flag(struct buffer *out, const char *key, bool value)
{
    json_writer_key(out, key);
    buffer_add_string(out, value ? "true" : "false");
}

void json_writer_numbers(struct buffer *out, const char *key, const int *numbers, size_t count)
{
    json_writer_key(out, key);
    buffer_add_char(out, '[');
    for (size_t i = 0; i < count; i++) {
        buffer_add_string(out, i ? ", " : "");
        buffer_add_int(out, numbers[i]);
    }
    buffer_add_char(out, ']');
}
