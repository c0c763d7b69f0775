/* A streaming parser for JSON of any size. The caller steps through the outer containers, and takes
 * each value inside them whole, so memory is bounded by the largest such value. A function that
 * fails sets `fault`, and after a syntax error the caller can skip to a known key and go on. */
#ifndef MERGE_CODEC_JSON_PARSER_H
#define MERGE_CODEC_JSON_PARSER_H

#include "merge/codec/json_parallel.h"

#define JSON_MAX_VALUE_BYTES (64 << 20)
#define JSON_EOF (-1)

/* Gives the parser up to `capacity` bytes of text, which is at least DECOMPRESSOR_MIN_READ. It
 * returns 0 at the end, and then *fault says whether something ended the text early. */
typedef size_t json_source(void *context, void *out, size_t capacity, enum json_fault *fault);

struct json {
    json_source *read;
    void *context;
    enum json_fault source_fault;
    struct buffer window;
    size_t at;
    int64_t window_offset;
    bool at_end; /* the window holds all the remaining text */
    struct json_scan scan;
    bool is_long_array; /* json_read_element() has come far enough to use other threads */
    struct json_parallel *parallel; /* or NULL */
    enum json_fault fault;          /* of the last call */
    int64_t fault_offset;
};

/* Borrows `context`. Close the parser even if this fails. */
int json_open(struct json *json, json_source *read, void *context, struct error *err);
void json_close(struct json *json);

/* Skips white space, and returns the next character without consuming it, or JSON_EOF. */
int json_peek(struct json *json);

/* Consumes the next character, and returns true, if it is `c`. */
bool json_take(struct json *json, char c);

/* Inside a container: skips commas, and returns whether another member follows. If `closer` follows
 * instead, it is consumed. At the end of the text it returns false with a fault. */
bool json_more(struct json *json, char closer);

/* Reads the next value, and records its members down to at least `depth`. It is valid until the
 * next call of any function here. On a fault it returns NULL, and consumes nothing. */
const struct json_value *json_read(struct json *json, int depth);

/* The same for an object in an array, which another thread may have scanned already. `depth` must
 * be the same in every call. */
const struct json_value *json_read_element(struct json *json, int depth);

/* After a syntax error: reads the object again, and allows unescaped quotes in its strings. See
 * json_scan.keys_after_quotes. */
const struct json_value *json_read_repairing(struct json *json, int depth, const char *const *keys);

/* Reads a key and its colon, and appends the key to `out`. */
bool json_read_key(struct json *json, struct buffer *out);

/* Consumes a value of any size. If `out` is not NULL and the value fits in max_bytes, it is
 * appended there; otherwise `out` is left unchanged. */
bool json_copy(struct json *json, struct buffer *out, size_t max_bytes);

/* After a syntax error in an array: skips to the next object that starts with one of `keys`, or to
 * the end of an array that one of `later_keys` follows, or else to the end of the text. */
void json_recover(struct json *json, const char *const *keys, const char *const *later_keys);

/* Skips to the next of these keys, or else to the end of the text. */
void json_recover_key(struct json *json, const char *const *keys);

/* Treats the rest of the text as absent. */
void json_give_up(struct json *json);

/* At the end of the text: returns the fault that ended it early, or JSON_FINE. */
enum json_fault json_end_fault(const struct json *json);

/* Returns the number of bytes of text that have been consumed. */
int64_t json_offset(const struct json *json);

/* Describes an exceeded limit, in words that can follow "since". */
const char *json_fault_text(enum json_fault fault);

#endif
