/* A scanned JSON value. It points into the text, and numbers stay text until they are asked for, so
 * that timestamps keep their nanoseconds. The functions here accept NULL for a value that is
 * absent, except those that take a `member`. */
#ifndef MERGE_CODEC_JSON_VALUE_H
#define MERGE_CODEC_JSON_VALUE_H

#include "base/buffer.h"
#include "base/string_table.h"

enum json_type {
    JSON_NULL,
    JSON_FALSE,
    JSON_TRUE,
    JSON_NUMBER,
    JSON_STRING,
    JSON_WORD, /* any other bare word, such as inf */
    JSON_ARRAY,
    JSON_OBJECT,
};

/* What was found in a value's text or key, or anywhere inside it. */
enum json_flag {
    JSON_ESCAPES = 1 << 0,
    JSON_LINE_BREAKS = 1 << 1,

    /* The rest are not valid JSON, but profilers write them. */
    JSON_STRAY_BACKSLASH = 1 << 2, /* all backslashes in that string are then taken literally */
    JSON_NOT_FINITE = 1 << 3,
    JSON_STRAY_COMMA = 1 << 4,
    JSON_NO_VALUE = 1 << 5, /* a key has no value; it is read as null */
    JSON_BAD_BYTES = 1 << 6,
    JSON_BARE_WORD = 1 << 7,
    JSON_BARE_QUOTES = 1 << 8,
};

#define JSON_MALFORMED (~(unsigned)(JSON_ESCAPES | JSON_LINE_BREAKS))

/* A container is followed in the same array by its members, and each of those by its own. */
struct json_value {
    const char *key, *text; /* without quotes; the key is empty outside an object */
    uint32_t key_size, size;
    uint32_t span; /* 1, plus the number of values that lie inside it */
    uint16_t flags, key_flags;
    enum json_type type;
};

#define JSON_EACH(member, container)                                      \
    for (const struct json_value *member = json_first(container); member; \
         (member) = json_after(container, member))

static inline const struct json_value *json_first(const struct json_value *container)
{
    return container && container->span > 1 ? container + 1 : NULL;
}

static inline const struct json_value *json_after(const struct json_value *container,
                                                  const struct json_value *member)
{
    return member + member->span < container + container->span ? member + member->span : NULL;
}

static inline bool json_is(const struct json_value *value, enum json_type type)
{
    return value && value->type == type;
}

static inline bool json_key_is(const struct json_value *value, const char *key)
{
    return value && value->key_size == strlen(key) && !memcmp(value->key, key, strlen(key));
}

static inline bool json_text_is(const struct json_value *value, const char *text)
{
    return value && value->size == strlen(text) && !memcmp(value->text, text, strlen(text));
}

static inline const struct json_value *json_member(const struct json_value *object, const char *key)
{
    JSON_EACH (member, object) {
        if (json_key_is(member, key))
            return member;
    }
    return NULL;
}

/* Parses a number, quoted or not, and multiplies it by 10^decimals without floating point. The
 * result is rounded to the nearest integer. Returns false if it is no number, or overflows. */
bool json_scaled(const struct json_value *value, int decimals, int64_t *result);

static inline int64_t json_number_or(const struct json_value *value, int64_t otherwise)
{
    int64_t result;
    return json_scaled(value, 0, &result) ? result : otherwise;
}

/* Accepts only an unquoted number that has no decimal point or exponent. */
bool json_integer(const struct json_value *value, int64_t *result);

/* Appends a string, unescaped and as valid UTF-8; nothing for null; and the text of any other
 * value. */
void json_add_text(struct buffer *out, const struct json_value *value);

/* Returns that text as a C string, for which it overwrites `scratch`. */
static inline const char *json_text(struct buffer *scratch, const struct json_value *value)
{
    scratch->size = 0;
    json_add_text(scratch, value);
    return buffer_string(scratch);
}

/* Adds that text to a string table, and returns its id. */
uint32_t json_name(struct string_table *names, const struct json_value *value);

/* Returns a member's key as a string value. */
struct json_value json_key_of(const struct json_value *member);

/* These append valid JSON on one line, and repair what is malformed: the first a value, and the
 * second a key, a colon and the value. */
void json_add_value(struct buffer *out, const struct json_value *value);
void json_add_member(struct buffer *out, const struct json_value *member);

#endif
