/* A parsed JSON value. It points into the text, and numbers stay text, so that nanoseconds survive.
 * Every function here takes NULL for a value that is absent. */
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

/* What is found in a value's text or key, or in anything inside it. */
enum json_flag {
    JSON_ESCAPES = 1 << 0,
    JSON_LINE_BREAKS = 1 << 1,

    /* These are not JSON, but writers of traces produce them. */
    JSON_STRAY_BACKSLASH = 1 << 2, /* so all its backslashes stand for themselves */
    JSON_NOT_FINITE = 1 << 3,
    JSON_STRAY_COMMA = 1 << 4,
    JSON_NO_VALUE = 1 << 5, /* after a key; it is taken for null */
    JSON_BAD_BYTES = 1 << 6,
    JSON_BARE_WORD = 1 << 7,
    JSON_BARE_QUOTES = 1 << 8,
};

#define JSON_MALFORMED (~(unsigned)(JSON_ESCAPES | JSON_LINE_BREAKS))

/* The members of a container follow it in one array, each with its own. */
struct json_value {
    const char *key, *text; /* without quotes; the key is empty outside an object */
    uint32_t key_size, size;
    uint32_t span; /* 1, plus the values after it that lie inside it */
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

/* A number, quoted or not, times ten to the power of `decimals`, exactly, rounded to a whole one.
 */
bool json_scaled(const struct json_value *value, int decimals, int64_t *result);

static inline int64_t json_number_or(const struct json_value *value, int64_t otherwise)
{
    int64_t result;
    return json_scaled(value, 0, &result) ? result : otherwise;
}

/* Only an unquoted number that is written without a point or an exponent. */
bool json_integer(const struct json_value *value, int64_t *result);

/* Appends what a string means, as valid UTF-8, or the text of any other value but null. */
void json_add_text(struct buffer *out, const struct json_value *value);

/* That text as a name. */
uint32_t json_name(struct string_table *names, const struct json_value *value);

/* The key of a member, as a string. */
struct json_value json_key_of(const struct json_value *member);

/* Appends the value, or the key, a colon and the value, as valid JSON on one line. */
void json_add_value(struct buffer *out, const struct json_value *value);
void json_add_member(struct buffer *out, const struct json_value *member);

#endif
