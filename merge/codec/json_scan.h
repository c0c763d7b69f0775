/* Scans the text of one JSON value into an array of struct json_value, without copying it. It
 * accepts the mistakes that enum json_flag lists, and flags them. */
#ifndef MERGE_CODEC_JSON_SCAN_H
#define MERGE_CODEC_JSON_SCAN_H

#include "merge/codec/json_value.h"

#define JSON_MAX_DEPTH 256
#define JSON_MAX_STRING_BYTES (16 << 20)

/* The text must be followed by this many NULs, so that the scanner's loops need no bounds
 * checks. */
#define JSON_SCAN_PADDING 32

#define JSON_SCAN_ESCAPES "\"\\/bfnrt"

enum json_fault {
    JSON_FINE,
    JSON_SYNTAX, /* the only one after which reading can go on */

    /* The source of the text ended it early. */
    JSON_CUT_SHORT,
    JSON_DAMAGED,
    JSON_UNREADABLE,

    /* A limit was exceeded. */
    JSON_TOO_DEEP,
    JSON_TOO_LONG,
    JSON_TOO_LARGE,
    JSON_NO_MEMORY,
};

struct json_scan {
    const char *end;
    int recorded_depth; /* members that lie deeper are checked, but not recorded */

    /* Optional, for a second attempt after a syntax error. It lets a member's string contain
     * unescaped quotes, and a bare word commas. In the outermost object, a string then ends only
     * before one of these keys; further in, before any key. The list ends with NULL. */
    const char *const *keys_after_quotes;

    ARRAY(struct json_value) values;
    unsigned hidden_flags; /* the flags of the members that were not recorded */
    enum json_fault fault;
    const char *fault_at;
};

/* Scans one value, which becomes the first of `values`. Returns its end, or NULL with `fault`
 * set. */
const char *json_scan_value(struct json_scan *scan, const char *text);

/* The same, but it appends to `values`. */
const char *json_scan_another_value(struct json_scan *scan, const char *text);

/* The same as json_scan_value() for the text in a buffer, to which it adds the padding. */
const char *json_scan_buffer(struct json_scan *scan, struct buffer *text);

/* Scans the members of an object that are given without its braces, from a copy in `copy`. Returns
 * the object, or NULL with `fault` set. */
static inline const struct json_value *json_scan_members(struct json_scan *scan,
                                                         struct buffer *copy, const char *members,
                                                         size_t size_bytes, int depth)
{
    copy->size = 0;
    buffer_add_char(copy, '{');
    buffer_add(copy, members, size_bytes);
    buffer_add_char(copy, '}');
    scan->recorded_depth = depth;
    return json_scan_buffer(scan, copy) ? scan->values.items : NULL;
}

/* For the scanner itself; see json_word.c. Returns the end of a bare word, without trailing spaces.
 * That is `text` if there is no word, and `end` if the word may continue there. `end` must point to
 * a NUL. With `holds_commas`, a comma ends the word only if a key or the end of an object may
 * follow it. */
const char *json_word_end(const char *text, const char *end, bool holds_commas);

/* Whether the text at `at`, after any white space, is one of the keys and a colon. If `keys` is
 * NULL, any key will do. */
bool json_scan_is_at_key(const char *at, const char *const *keys);

static inline bool json_scan_is_digit(char c)
{
    return (unsigned char)(c - '0') < 10;
}

static inline bool json_scan_is_space(char c)
{
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static inline const char *json_scan_past_space(const char *at)
{
    while (json_scan_is_space(*at))
        at++;
    return at;
}

#endif
