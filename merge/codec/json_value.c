#include "merge/codec/json_value.h"

#include <stdlib.h>

#include "base/text.h"
#include "merge/codec/json_scan.h"

#define MAX_EXPONENT 2000

/* Any integer with this many digits fits in an int64_t. */
#define SAFE_DIGITS 18

static const char *skip_digits(const char *at, const char *end)
{
    while (at < end && json_scan_is_digit(*at))
        at++;
    return at;
}

/* Returns false unless the text is empty, or is exactly an exponent such as e-3. */
static bool parse_exponent(const char *at, const char *end, long *exponent)
{
    *exponent = 0;
    if (at == end)
        return true;
    if ((*at++ | 0x20) != 'e' || at == end)
        return false;
    bool negative = *at == '-';

    at += negative || *at == '+';
    if (at == end || skip_digits(at, end) != end)
        return false;
    for (; at < end; at++)
        *exponent = MIN(*exponent * 10 + (*at - '0'), MAX_EXPONENT);
    *exponent = negative ? -*exponent : *exponent;
    return true;
}

static bool scale_any(const char *at, const char *end, int decimals, int64_t *result)
{
    const char *point = skip_digits(at, end);
    const char *last = point < end && *point == '.' ? skip_digits(point + 1, end) : point;
    long exponent;

    if (point == at || !parse_exponent(last, end, &exponent))
        return false;
    /* The number of digits to the left of the decimal point, after scaling. */
    long whole = (point - at) + decimals + exponent;

    *result = 0;
    for (long i = 0; i <= whole; i++) {
        at += at == point && at < last;
        int next = at < last ? *at++ - '0' : 0;

        if (i == whole ? __builtin_add_overflow(*result, next >= 5, result)
                       : __builtin_mul_overflow(*result, 10, result) ||
                             __builtin_add_overflow(*result, next, result))
            return false;
    }
    return true;
}

/* The fast path, for a number that needs no rounding and cannot overflow, as nearly all do. */
static bool scale_plain(const char *at, const char *end, int decimals, int64_t *result)
{
    const char *first = at;
    uint64_t sum = 0;

    for (; at < end && json_scan_is_digit(*at); at++)
        sum = sum * 10 + (uint64_t)(*at - '0');
    if (at == first || at - first + decimals > SAFE_DIGITS + 1)
        return false;
    at += at + 1 < end && *at == '.';
    for (int i = 0; i < decimals; i++)
        sum = sum * 10 + (at < end && json_scan_is_digit(*at) ? (uint64_t)(*at++ - '0') : 0);
    *result = (int64_t)sum;
    return at == end && sum <= INT64_MAX;
}

bool json_scaled(const struct json_value *value, int decimals, int64_t *result)
{
    if (!json_is(value, JSON_NUMBER) && !json_is(value, JSON_STRING))
        return false;
    const char *end = value->text + value->size;
    bool negative = value->size && *value->text == '-';
    int64_t size;

    if (!scale_plain(value->text + negative, end, decimals, &size) &&
        !scale_any(value->text + negative, end, decimals, &size))
        return false;
    *result = negative ? -size : size;
    return true;
}

bool json_integer(const struct json_value *value, int64_t *result)
{
    return json_is(value, JSON_NUMBER) &&
           skip_digits(value->text + 1, value->text + value->size) == value->text + value->size &&
           json_scaled(value, 0, result);
}

static uint32_t hex_at(const char *digits)
{
    char copy[5] = {0};

    memcpy(copy, digits, 4);
    return (uint32_t)strtoul(copy, NULL, 16);
}

/* A NUL becomes U+FFFD, since it would end a C string. */
static void add_code(struct buffer *out, uint32_t code)
{
    char bytes[4];
    buffer_add(out, bytes, text_encode_utf8(code ? code : 0xfffd, bytes));
}

/* Appends what the valid escape at `at` stands for, and returns its end. */
static const char *add_escape(struct buffer *out, const char *at, const char *end)
{
    static const char written[] = JSON_SCAN_ESCAPES, meant[] = "\"\\/\b\f\n\r\t";

    if (at[1] != 'u') {
        buffer_add_char(out, meant[strchr(written, at[1]) - written]);
        return at + 2;
    }
    uint32_t code = hex_at(at + 2);

    at += 6;
    if (text_is_high_surrogate(code) && end - at >= 6 && at[0] == '\\' && at[1] == 'u' &&
        text_join_surrogates(&code, hex_at(at + 2)))
        at += 6;
    add_code(out, code);
    return at;
}

static bool needs_decoding(const struct json_value *value)
{
    return value->type == JSON_STRING && value->flags;
}

void json_add_text(struct buffer *out, const struct json_value *value)
{
    if (!value || value->type == JSON_NULL)
        return;
    if (!needs_decoding(value)) {
        buffer_add(out, value->text, value->size);
        return;
    }
    for (const char *at = value->text, *end = at + value->size; at < end;) {
        size_t length = text_sequence_length(at);

        if (*at == '\\' && !(value->flags & JSON_STRAY_BACKSLASH)) {
            at = add_escape(out, at, end);
            continue;
        }
        if (length && *at)
            buffer_add(out, at, length);
        else
            add_code(out, 0);
        at += MAX(length, 1);
    }
}

uint32_t json_name(struct string_table *names, const struct json_value *value)
{
    struct buffer text = {0};

    if (!value || value->type == JSON_NULL)
        return 0;
    if (!needs_decoding(value))
        return string_table_add(names, value->text, value->size);
    json_add_text(&text, value);
    uint32_t id = string_table_add(names, text.data, text.size);

    names->text.failed |= text.failed;
    buffer_free(&text);
    return id;
}

struct json_value json_key_of(const struct json_value *member)
{
    return (struct json_value){.key = "",
                               .text = member->key,
                               .size = member->key_size,
                               .span = 1,
                               .flags = member->key_flags,
                               .type = JSON_STRING};
}

static void add_repaired_string(struct buffer *out, const struct json_value *value)
{
    struct buffer text = {0};

    json_add_text(&text, value);
    text_add_json(out, buffer_string(&text));
    out->failed |= text.failed;
    buffer_free(&text);
}

/* Drops line breaks and the indentation after them. That is safe, as no valid string contains
 * one. */
static void add_on_one_line(struct buffer *out, const struct json_value *value)
{
    if (!buffer_reserve(out, value->size))
        return;
    char *to = out->data + out->size;

    for (const char *at = value->text, *end = at + value->size; at < end;) {
        if (*at == '\n' || *at == '\r')
            at += strspn(at, " \t\r\n");
        else
            *to++ = *at++;
    }
    out->size = (size_t)(to - out->data);
}

/* This relies on the parser, which records all members of a malformed container. */
static void add_repaired_container(struct buffer *out, const struct json_value *value)
{
    buffer_add_char(out, value->type == JSON_OBJECT ? '{' : '[');
    JSON_EACH (member, value) {
        if (member > value + 1)
            buffer_add_char(out, ',');
        (value->type == JSON_OBJECT ? json_add_member : json_add_value)(out, member);
    }
    buffer_add_char(out, value->type == JSON_OBJECT ? '}' : ']');
}

void json_add_value(struct buffer *out, const struct json_value *value)
{
    bool quoted = json_is(value, JSON_STRING);

    if (!value || value->type == JSON_NULL)
        buffer_add_string(out, "null");
    else if (!(value->flags & ~JSON_ESCAPES))
        buffer_add(out, value->text - quoted, value->size + 2 * quoted);
    else if (!(value->flags & JSON_MALFORMED))
        add_on_one_line(out, value);
    else if (value->type >= JSON_ARRAY)
        add_repaired_container(out, value);
    else
        add_repaired_string(out, value);
}

void json_add_member(struct buffer *out, const struct json_value *member)
{
    if (member->key_flags) {
        struct json_value key = json_key_of(member);
        json_add_value(out, &key);
    } else {
        buffer_add(out, member->key - 1, member->key_size + 2);
    }
    buffer_add_char(out, ':');
    json_add_value(out, member);
}
