/* Reads a JSON file of any size. The caller steps through the outer containers, and takes each
 * value inside them whole, so memory is bounded by the largest of those. */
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
    bool at_end; /* the window holds all the rest */
    struct json_scan scan;
    bool is_long_array;           /* its elements are being read, far into the file */
    struct json_parallel *scouts; /* or NULL */
    enum json_fault fault;        /* of the last call */
    int64_t fault_offset;
};

/* Close it even if this fails. */
int json_open(struct json *json, json_source *read, void *context, struct error *err);
void json_close(struct json *json);

/* The next character that is not white space, or JSON_EOF. */
int json_peek(struct json *json);

/* Passes over that character if it is `c`. */
bool json_take(struct json *json, char c);

/* Inside a container: passes over commas, and then `closer` or returns true. Also false at the end
 * of the file, with a fault. */
bool json_more(struct json *json, char closer);

/* The next value, with its members down to `depth` at least. It is valid until the next call of
 * any function here. NULL with a fault, and without moving on. */
const struct json_value *json_read(struct json *json, int depth);

/* The same for an object in an array, which other threads may have scanned already. The depth must
 * always be the same. */
const struct json_value *json_read_element(struct json *json, int depth);

/* After a fault of syntax: tries an object again, as scan.keys_after_quotes describes. */
const struct json_value *json_read_mending(struct json *json, int depth, const char *const *keys);

/* Reads a key and its colon, and appends the key to `out`. */
bool json_read_key(struct json *json, struct buffer *out);

/* Passes over a value of any size, and appends it to `out` if that is not NULL and it fits in
 * max_bytes. Otherwise `out` is left as it was. */
bool json_copy(struct json *json, struct buffer *out, size_t max_bytes);

/* Moves on to the next object in an array that starts with one of `keys`, or to the end of an array
 * that one of `later_keys` follows, or else to the end of the file. */
void json_recover(struct json *json, const char *const *keys, const char *const *later_keys);

/* Moves on to the next of these keys, or else to the end of the file. */
void json_recover_key(struct json *json, const char *const *keys);

/* Makes the file seem to end here. */
void json_give_up(struct json *json);

/* At the end of the text: the fault, if any, that decompression found there. */
enum json_fault json_end_fault(const struct json *json);

/* In the uncompressed text. */
int64_t json_offset(const struct json *json);

/* To follow "since" or a colon. */
const char *json_fault_text(enum json_fault fault);

#endif
