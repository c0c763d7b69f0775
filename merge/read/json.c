#include "merge/read/json.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

#include "base/array.h"
#include "base/text.h"

#define BLOCK_BYTES (256 << 10)

static enum json_token fail(struct json *json, const char *problem)
{
    if (!json->problem)
        json->problem = problem;
    json->filled = json->at;
    return JSON_END;
}

/* JSON can write any unit as an escape, which leaves surrogates to the code that joins those. */
static int read_utf16(struct json *json)
{
    unsigned char units[BLOCK_BYTES / 64][2];
    int count = gzread(json->file, units, sizeof(units)) / 2, size = 0;

    for (int i = 0; i < count; i++) {
        unsigned unit = (unsigned)units[i][json->high_byte] << 8 | units[i][!json->high_byte];

        if (unit < 0x80)
            json->block[size++] = (unsigned char)unit;
        else
            size += snprintf((char *)json->block + size, 7, "\\u%04x", unit);
    }
    return size;
}

static bool refill(struct json *json)
{
    int status = Z_OK;

    if (json->problem)
        return false;
    int size =
        json->high_byte < 0 ? gzread(json->file, json->block, BLOCK_BYTES) : read_utf16(json);

    json->block_offset += (int64_t)json->filled;
    json->at = 0;
    json->filled = (size_t)MAX(size, 0);
    if (size <= 0)
        gzerror(json->file, &status);
    if (status != Z_OK)
        fail(json, status == Z_BUF_ERROR ? "it is cut short" : "its compressed data is damaged");
    return size > 0;
}

/* -1 at the end of the file. */
static inline int peek(struct json *json)
{
    return json->at < json->filled || refill(json) ? json->block[json->at] : -1;
}

static inline int take(struct json *json)
{
    int c = peek(json);

    json->at += c >= 0;
    return c;
}

int json_open(struct json *json, const char *path, struct error *err)
{
    *json = (struct json){.block = malloc(BLOCK_BYTES), .high_byte = -1};
    if (!json->block || !buffer_reserve(&json->text, 64))
        return error_no_memory(err);
    buffer_string(&json->text);
    if (!(json->file = gzopen(path, "rbe")))
        return error_system(err, "cannot read %s", path);
    int size = gzread(json->file, json->block, 2);

    if (size == 2 && (!memcmp(json->block, "\xff\xfe", 2) || !memcmp(json->block, "\xfe\xff", 2)))
        json->high_byte = json->block[0] == 0xff;
    else if (size == 2 && !memcmp(json->block, "\xef\xbb", 2))
        gzread(json->file, json->block, 1);
    else
        json->filled = (size_t)MAX(size, 0);
    return 0;
}

void json_close(struct json *json)
{
    if (json->file)
        gzclose(json->file);
    free(json->block);
    buffer_free(&json->text);
    *json = (struct json){0};
}

int64_t json_offset(const struct json *json)
{
    return json->block_offset + (int64_t)json->at;
}

static uint32_t take_hex(struct json *json)
{
    uint32_t code = 0;

    for (int i = 0; i < 4; i++) {
        int c = take(json);

        if (c < 0 || !isxdigit(c))
            fail(json, c < 0 ? "it is cut short" : "a string has a bad escape");
        code = code << 4 | (uint32_t)(isdigit(c) ? c - '0' : (c | 0x20) - 'a' + 10) % 16;
    }
    return code;
}

static void add_code(struct json *json, uint32_t code)
{
    char bytes[4];

    /* A NUL would end the C string. */
    buffer_add(&json->text, bytes, text_encode_utf8(code ? code : 0xfffd, bytes));
}

/* `high` holds a surrogate that waits for its other half. */
static void take_escape(struct json *json, uint32_t *high)
{
    static const char written[] = "\"\\/bfnrt", meant[] = "\"\\/\b\f\n\r\t";
    int c = take(json);
    const char *known = c > 0 ? strchr(written, c) : NULL;
    uint32_t code = known ? (uint32_t)meant[known - written] : c == 'u' ? take_hex(json) : 0;

    if (!known && c != 'u')
        fail(json, c < 0 ? "it is cut short" : "a string has a bad escape");
    if (*high && code >> 10 == 0xdc00 >> 10)
        code = 0x10000 + ((*high & 0x3ff) << 10 | (code & 0x3ff));
    else if (*high)
        add_code(json, *high);
    *high = code >> 10 == 0xd800 >> 10 ? code : 0;
    if (!*high)
        add_code(json, code);
}

static enum json_token take_string(struct json *json)
{
    uint32_t high = 0;

    for (int c; (c = peek(json)) >= 0 && json->text.size <= JSON_MAX_STRING_BYTES;) {
        size_t start = json->at;

        if (high && c != '\\') {
            add_code(json, high);
            high = 0;
        }
        if (c == '"' || c == '\\') {
            json->at++;
            if (c == '"')
                return JSON_STRING;
            take_escape(json, &high);
            continue;
        }
        while (json->at < json->filled && json->block[json->at] != '"' &&
               json->block[json->at] != '\\')
            json->at++;
        buffer_add(&json->text, json->block + start, json->at - start);
    }
    return fail(json, peek(json) < 0 ? "it is cut short" : "a string is longer than 16 MiB");
}

static inline bool is_in_word(int c)
{
    return (c >= '0' && c <= '9') || c == '.' || c == '-' || c == '+' ||
           ((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

static enum json_token take_word(struct json *json)
{
    while (is_in_word(peek(json)) && json->text.size < 1024)
        buffer_add_char(&json->text, (char)take(json));
    const char *word = buffer_string(&json->text);

    /* The rest of a number may be what is missing. */
    if (peek(json) < 0 && json->depth)
        return fail(json, "it is cut short");
    if (isdigit((unsigned char)word[word[0] == '-']))
        return JSON_NUMBER;
    if (!strcmp(word, "null"))
        return JSON_NULL;
    if (!strcmp(word, "true") || !strcmp(word, "false"))
        return word[0] == 't' ? JSON_TRUE : JSON_FALSE;
    return fail(json, "it is not JSON");
}

static enum json_token take_token(struct json *json)
{
    int c;

    /* Keys and values alternate, so the separators tell nothing. */
    while ((c = peek(json)) == ',' || c == ':' || c == ' ' || c == '\n' || c == '\r' || c == '\t')
        json->at++;
    if (c < 0)
        return json->depth ? fail(json, "it is cut short") : JSON_END;
    if (is_in_word(c))
        return take_word(json);
    json->at++;
    if (c == '"')
        return take_string(json);
    if (c == '{' || c == '[') {
        json->depth++;
        return c == '{' ? JSON_OBJECT : JSON_ARRAY;
    }
    if ((c != '}' && c != ']') || !json->depth)
        return fail(json, "it is not JSON");
    json->depth--;
    return JSON_END;
}

enum json_token json_next(struct json *json)
{
    json->text.size = 0;
    enum json_token token = take_token(json);

    buffer_string(&json->text);
    return json->text.failed ? fail(json, "there is not enough memory") : token;
}

bool json_key(struct json *json)
{
    enum json_token token = json_next(json);

    if (token != JSON_STRING && token != JSON_END)
        fail(json, "it is not JSON");
    return token == JSON_STRING;
}

void json_skip(struct json *json, enum json_token token)
{
    if (token != JSON_OBJECT && token != JSON_ARRAY)
        return;
    for (int64_t depth = json->depth; json->depth >= depth && !json->problem;)
        json_next(json);
}

bool json_enter(struct json *json, enum json_token container)
{
    enum json_token token = json_next(json);

    if (token != container)
        json_skip(json, token);
    return token == container;
}

const char *json_string(struct json *json)
{
    return json_enter(json, JSON_STRING) ? json->text.data : "";
}

bool json_next_object(struct json *json)
{
    for (enum json_token token; (token = json_next(json)) != JSON_END;) {
        if (token == JSON_OBJECT)
            return true;
        json_skip(json, token);
    }
    return false;
}

static bool parse_scaled(const char *text, int decimals, int64_t *value)
{
    bool negative = *text == '-';
    const char *digit = text + negative, *end = digit + strspn(digit, "0123456789.");
    long exponent = (*end | 0x20) == 'e' ? strtol(end + 1, NULL, 10) : 0;
    /* How many of the digits lie left of the result's point. */
    long whole = (long)strspn(digit, "0123456789") + decimals + CLAMP(exponent, -2000, 2000);
    int64_t result = 0;

    for (long i = 0; i <= whole; i++) {
        digit += digit < end && *digit == '.';
        int next = digit < end ? *digit++ - '0' : 0;

        if (i == whole ? __builtin_add_overflow(result, next >= 5, &result)
                       : __builtin_mul_overflow(result, 10, &result) ||
                             __builtin_add_overflow(result, next, &result))
            return false;
    }
    *value = negative ? -result : result;
    return true;
}

bool json_scaled(struct json *json, int decimals, int64_t *value)
{
    return json_enter(json, JSON_NUMBER) && parse_scaled(json->text.data, decimals, value);
}
