/* Reads a JSON file of any size, plain or gzipped, one value at a time. It may be UTF-8, or UTF-16
 * with a byte order mark, as Windows PowerShell saves it.
 *
 * Numbers stay text, so that nanoseconds survive. The first fault is kept in `problem`, and from
 * then on every container seems to end, so a reader needs to check only once. */
#ifndef MERGE_READ_JSON_H
#define MERGE_READ_JSON_H

#include "base/buffer.h"

#define JSON_MAX_STRING_BYTES (16 << 20)

enum json_token {
    JSON_END, /* of a container, or of the file */
    JSON_OBJECT,
    JSON_ARRAY,
    JSON_STRING,
    JSON_NUMBER,
    JSON_TRUE,
    JSON_FALSE,
    JSON_NULL,
};

struct json {
    void *file;
    unsigned char *block;
    size_t at, filled;
    int64_t block_offset;
    int high_byte; /* of a UTF-16 unit: 0 or 1; -1 in UTF-8 */
    int64_t depth;
    struct buffer text;  /* of the last key, string or number; always a C string */
    const char *problem; /* NULL while all is well */
};

/* Close it even if this fails. */
int json_open(struct json *json, const char *path, struct error *err);
void json_close(struct json *json);

/* The start of the next value. */
enum json_token json_next(struct json *json);

/* Inside an object: reads the next key into `text`, or returns false at the object's end. */
bool json_key(struct json *json);

static inline bool json_text_is(const struct json *json, const char *text)
{
    return !strcmp(json->text.data, text);
}

/* Passes over what is left of a value that began with `token`. */
void json_skip(struct json *json, enum json_token token);

/* These read one whole value. If it is of another type they pass over it and return false, or the
 * empty string. */
bool json_enter(struct json *json, enum json_token container);
const char *json_string(struct json *json);

/* The number times ten to the power of `decimals`, exactly, rounded to a whole number. */
bool json_scaled(struct json *json, int decimals, int64_t *value);

/* Inside an array: enters its next object, passing over other values. False at the array's end. */
bool json_next_object(struct json *json);

/* In the uncompressed text. */
int64_t json_offset(const struct json *json);

#endif
