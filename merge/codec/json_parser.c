#include "merge/codec/json_parser.h"

#include <assert.h>
#include <stdlib.h>

#include "merge/codec/decompress.h"

#define BLOCK_BYTES (128 << 10)

/* This far into a file, the parser starts reading this much at a time, for other threads to scan.
 * It does so even with one thread, so that damaged data always ends the text at the same place. */
#define PARALLEL_BYTES (512 << 10)

/* How far the scanner may have looked past the place where it stops. */
#define LOOKAHEAD_BYTES 16

/* How much text json_recover() needs after a place, to decide whether to resume there. */
#define CANDIDATE_BYTES 512

/* json_copy() streams through the containers above this depth, and reads deeper values whole. */
#define STREAMED_DEPTH 2

int json_open(struct json *json, json_source *read, void *context, struct error *err)
{
    *json = (struct json){.read = read, .context = context};
    if (!buffer_reserve(&json->window, JSON_SCAN_PADDING))
        return error_no_memory(err);
    memset(json->window.data, 0, JSON_SCAN_PADDING);
    return 0;
}

void json_close(struct json *json)
{
    json_parallel_destroy(json->parallel);
    buffer_free(&json->window);
    free(json->scan.values.items);
    *json = (struct json){0};
}

int64_t json_offset(const struct json *json)
{
    return json->window_offset + (int64_t)json->at;
}

/* At least doubles the unread text in the window, so that a large value is rescanned only a few
 * times. */
static void refill(struct json *json)
{
    struct buffer *window = &json->window;
    size_t left = window->size - json->at;
    size_t wanted = MAX(left, json->is_long_array ? PARALLEL_BYTES : BLOCK_BYTES);

    json_parallel_stop(json->parallel);
    memmove(window->data, window->data + json->at, left);
    json->window_offset += (int64_t)json->at;
    json->at = 0;
    window->size = left;
    json->at_end = !buffer_reserve(window, wanted + JSON_SCAN_PADDING);
    while (!json->at_end && wanted >= DECOMPRESSOR_MIN_READ) {
        size_t size =
            json->read(json->context, window->data + window->size, wanted, &json->source_fault);

        window->size += size;
        wanted -= size;
        json->at_end = !size;
    }
    memset(window->data + window->size, 0, JSON_SCAN_PADDING);
}

int json_peek(struct json *json)
{
    for (;;) {
        json->at = (size_t)(json_scan_past_space(json->window.data + json->at) - json->window.data);
        if (json->at < json->window.size)
            return (unsigned char)json->window.data[json->at];
        if (json->at_end)
            return JSON_EOF;
        refill(json);
    }
}

bool json_take(struct json *json, char c)
{
    bool found = json_peek(json) == c;

    json->at += found;
    return found;
}

enum json_fault json_end_fault(const struct json *json)
{
    return json->window.failed ? JSON_NO_MEMORY : json->source_fault;
}

/* Sets the fault, and returns NULL. A syntax error at the very end means that the text was cut
 * short. */
static void *fail(struct json *json, enum json_fault fault, size_t at)
{
    if (fault == JSON_SYNTAX && at >= json->window.size)
        fault = json_end_fault(json) ? json_end_fault(json) : JSON_CUT_SHORT;
    json->fault = fault;
    json->fault_offset = json->window_offset + (int64_t)MIN(at, json->window.size);
    return NULL;
}

bool json_more(struct json *json, char closer)
{
    int c;

    json->fault = JSON_FINE;
    while ((c = json_peek(json)) == ',')
        json->at++;
    if (c == JSON_EOF)
        return fail(json, JSON_SYNTAX, json->at);
    json->at += c == closer;
    return c != closer;
}

static const struct json_value *read_value(struct json *json, int depth, size_t lookahead_bytes)
{
    struct json_scan *scan = &json->scan;

    json->fault = JSON_FINE;
    json_peek(json);
    for (scan->recorded_depth = depth;;) {
        const char *start = json->window.data;

        scan->end = start + json->window.size;
        const char *end = json_scan_value(scan, start + json->at);
        size_t reached = (size_t)((end ? end : scan->fault_at) - start);

        if (reached - json->at > JSON_MAX_VALUE_BYTES)
            return fail(json, JSON_TOO_LARGE, json->at);
        if (!json->at_end && reached + lookahead_bytes >= json->window.size &&
            (end || scan->fault == JSON_SYNTAX)) {
            refill(json);
        } else if (!end) {
            return fail(json, scan->fault, reached);
        } else if (scan->hidden_flags & JSON_MALFORMED) {
            /* To repair a container, its members must be recorded, so scan it again. */
            scan->recorded_depth = JSON_MAX_DEPTH;
        } else {
            json->at = reached;
            return scan->values.items;
        }
    }
}

const struct json_value *json_read(struct json *json, int depth)
{
    return read_value(json, depth, LOOKAHEAD_BYTES);
}

const struct json_value *json_read_element(struct json *json, int depth)
{
    if (!json->is_long_array && json->window_offset >= PARALLEL_BYTES) {
        json->is_long_array = true;
        json->parallel = json_parallel_create(depth);
    }
    const char *at = json->window.data + json->at, *end = json->window.data + json->window.size;
    const struct json_value *value =
        json->parallel ? json_parallel_find(json->parallel, at, end) : NULL;

    if (!value || value->size > JSON_MAX_VALUE_BYTES || end - (at + value->size) <= LOOKAHEAD_BYTES)
        return json_read(json, depth);
    json->fault = JSON_FINE;
    json->at += value->size;
    return value;
}

const struct json_value *json_read_repairing(struct json *json, int depth, const char *const *keys)
{
    json->scan.keys_after_quotes = keys;
    const struct json_value *value = read_value(json, depth, CANDIDATE_BYTES);

    json->scan.keys_after_quotes = NULL;
    return value;
}

bool json_read_key(struct json *json, struct buffer *out)
{
    if (json_peek(json) != '"')
        return fail(json, JSON_SYNTAX, json->at);
    const struct json_value *key = json_read(json, 0);

    json_add_text(out, key);
    return key && (json_take(json, ':') || fail(json, JSON_SYNTAX, json->at));
}

struct copier {
    struct buffer *out; /* NULL once the value has exceeded max_bytes */
    size_t first, max_bytes;
};

static void copy_value(struct copier *copy, const struct json_value *value, const char *after)
{
    if (!copy->out)
        return;
    if (value)
        json_add_value(copy->out, value);
    buffer_add_string(copy->out, after);
    if (copy->out->size - copy->first > copy->max_bytes) {
        copy->out->size = copy->first;
        copy->out = NULL;
    }
}

static bool copy_next(struct json *json, struct copier *copy, int depth, const char *after)
{
    bool is_object = json_peek(json) == '{';

    if (depth == STREAMED_DEPTH || !json_take(json, is_object ? '{' : '[')) {
        const struct json_value *value = json_read(json, 0);

        if (value)
            copy_value(copy, value, after);
        return value;
    }
    copy_value(copy, NULL, is_object ? "{" : "[");
    for (const char *comma = ""; json_more(json, is_object ? '}' : ']'); comma = ",") {
        copy_value(copy, NULL, comma);
        if (is_object && (json_peek(json) != '"' || !copy_next(json, copy, STREAMED_DEPTH, ":") ||
                          !json_take(json, ':')))
            return json->fault ? NULL : fail(json, JSON_SYNTAX, json->at);
        if (!copy_next(json, copy, depth + 1, ""))
            return false;
    }
    copy_value(copy, NULL, is_object ? "}" : "]");
    return !json->fault;
}

bool json_copy(struct json *json, struct buffer *out, size_t max_bytes)
{
    struct copier copy = {out, out ? out->size : 0, max_bytes};
    bool whole = copy_next(json, &copy, 0, "");

    if (!whole && out)
        out->size = copy.first;
    return whole;
}

static const char *look_ahead(struct json *json)
{
    if (json->window.size - json->at < CANDIDATE_BYTES && !json->at_end)
        refill(json);
    return json->window.data + json->at;
}

void json_recover(struct json *json, const char *const *keys, const char *const *later_keys)
{
    /* An object after a colon is a member of another, and no element of the array. */
    for (char before = ':';; json->at++) {
        const char *at = look_ahead(json);

        if (json->at == json->window.size ||
            (*at == '{' && before != ':' && json_scan_is_at_key(at + 1, keys)))
            return;
        if (*at == ']' && *(at = json_scan_past_space(at + 1)) == ',' &&
            json_scan_is_at_key(at + 1, later_keys))
            return;
        if (!json_scan_is_space(json->window.data[json->at]))
            before = json->window.data[json->at];
    }
}

void json_recover_key(struct json *json, const char *const *keys)
{
    while (json_peek(json) != JSON_EOF) {
        json->at++;
        const char *at = look_ahead(json);

        if (*at == '"' && json_scan_is_at_key(at, keys))
            return;
    }
}

void json_give_up(struct json *json)
{
    json->at = json->window.size;
    json->at_end = true;
}

const char *json_fault_text(enum json_fault fault)
{
    static const char *const texts[] = {
        [JSON_TOO_DEEP] = "its values are nested deeper than the limit of 256",
        [JSON_TOO_LONG] = "a string is longer than the limit of 16 MiB",
        [JSON_TOO_LARGE] = "an event is larger than the limit of 64 MiB",
    };

    assert((size_t)fault < ARRAY_LEN(texts) && texts[fault]);
    return texts[fault];
}
