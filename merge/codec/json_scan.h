/* Turns the text of one JSON value into values. It accepts what enum json_flag lists, and says so.
 */
#ifndef MERGE_CODEC_JSON_SCAN_H
#define MERGE_CODEC_JSON_SCAN_H

#include "merge/codec/json_value.h"

#define JSON_MAX_DEPTH 256
#define JSON_MAX_STRING_BYTES (16 << 20)

/* The text is followed by this many NULs, so that no loop needs to look for its end. */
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

#define JSON_SCAN_NO_MEMORY JSON_NO_MEMORY

struct json_scan {
    const char *end;
    int recorded_depth; /* below it, a container's members are only checked */

    /* Optional. For a second try, which lets a member's string hold quotes and its word commas.
     * In the outermost object a string then ends only before one of these keys, and further in
     * before any. The list ends with NULL. */
    const char *const *keys_after_quotes;

    ARRAY(struct json_value) values;
    unsigned hidden_flags; /* of the members that were not recorded */
    enum json_fault fault;
    const char *fault_at;
};

/* Returns the end of the value, which is the first of `values`, or NULL with a fault. */
const char *json_scan_value(struct json_scan *scan, const char *text);

/* The same, but it keeps the earlier values and follows them. */
const char *json_scan_another_value(struct json_scan *scan, const char *text);

/* The same for text in memory, which it pads. NULL also when that is out of memory. */
const char *json_scan_buffer(struct json_scan *scan, struct buffer *text);

/* Whether `at` begins, after any white space, with one of the keys and its colon. NULL stands for
 * any key. */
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
