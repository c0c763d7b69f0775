/* An event's fields, as the arguments of a timeline. */
#ifndef MERGE_WRITE_ARGS_H
#define MERGE_WRITE_ARGS_H

#include "merge/codec/deflate.h"
#include "merge/codec/json_scan.h"
#include "merge/trace.h"

/* The text of FIELD_ARGS, or none. It is valid until the trace's texts are next used. */
const char *args_find_kept(const struct trace *trace, const struct fields *fields,
                           size_t *size_bytes);

/* Where in a text each field was last, as the first of the arguments and as a later one. */
struct args_marks {
    struct hinted_text *out; /* with room for a hint for each field */
    uint32_t last[2][FIELD_COUNT];
};

/* Appends a comma and the member "args", or nothing if there are no fields. It reads only the names
 * of the trace, and takes that text from `kept`. `stream_key` is NULL, or takes the place of
 * FIELD_STREAM's. `marks` may be NULL. */
void args_add(struct buffer *out, const struct trace *trace, const struct fields *fields,
              const char *kept, size_t kept_bytes, const char *stream_key,
              struct args_marks *marks);

/* One that is not finite becomes a string. */
void args_add_real(struct buffer *out, double value);

enum argument_type {
    ARGUMENT_INTEGER,
    ARGUMENT_REAL,
    ARGUMENT_TEXT,
    ARGUMENT_JSON, /* any other value, in `text` */
};

struct argument {
    const char *key;
    enum argument_type type;
    int64_t integer;
    double real;
    const char *text;
};

/* Gives the same arguments one by one, for formats other than JSON. All zeroes is unused. */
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

/* The argument's texts are valid until the next call. */
bool args_walk_next(struct args_walk *walk, struct argument *argument);

#endif
