/* Formats an event's fields, and the arguments that were kept from another tool's trace, as the
 * event's arguments in a timeline. */
#ifndef MERGE_WRITE_ARGS_H
#define MERGE_WRITE_ARGS_H

#include "merge/codec/deflate.h"
#include "merge/codec/json_scan.h"
#include "merge/trace.h"

/* Returns the kept arguments that FIELD_ARGS points to, as JSON members; or NULL. They are valid
 * until trace->texts is next used. */
const char *args_find_kept(const struct trace *trace, const struct fields *fields,
                           size_t *size_bytes);

/* For hints to the compressor: where each field last was in the text, as the first argument and as
 * a later one. */
struct args_marks {
    struct hinted_text *out; /* must have room for one hint for each field */
    uint32_t last[2][FIELD_COUNT];
};

/* Appends a comma and the member "args", or nothing if there are no fields. `kept` is the text from
 * args_find_kept(). Of the trace it reads only the names, so it can run on another thread.
 * `stream_key`, unless NULL, replaces the key of FIELD_STREAM. `marks` may be NULL. */
void args_add(struct buffer *out, const struct trace *trace, const struct fields *fields,
              const char *kept, size_t kept_bytes, const char *stream_key,
              struct args_marks *marks);

/* Appends a number as JSON. One that is not finite becomes a string. */
void args_add_real(struct buffer *out, double value);

enum argument_type {
    ARGUMENT_INTEGER,
    ARGUMENT_REAL,
    ARGUMENT_TEXT,
    ARGUMENT_JSON, /* any other value, as JSON in `text` */
};

struct argument {
    const char *key;
    enum argument_type type;
    int64_t integer;
    double real;
    const char *text;
};

/* An iterator over the same arguments, for formats other than JSON. It starts as all zeroes, and
 * can be reused for many events. */
struct args_walk {
    bool failed; /* out of memory */

    const struct trace *trace;
    const struct fields *fields;
    uint64_t left, field; /* for fields_next() */
    struct json_scan scan;
    const struct json_value *object, *member;
    struct buffer kept, key, text;
};

void args_walk_free(struct args_walk *walk);
void args_walk_start(struct args_walk *walk, const struct trace *trace,
                     const struct fields *fields);

/* Returns false after the last. The argument's strings are valid until the next call. */
bool args_walk_next(struct args_walk *walk, struct argument *argument);

#endif
