/* Collects the arguments of one event at a time. Arguments that the analyses use become fields of
 * the event. The others are "kept": stored as JSON text in trace->texts for the timeline, or
 * dropped if that is NULL. Running out of memory sets trace->failed. */
#ifndef MERGE_READ_COMMON_ARGS_H
#define MERGE_READ_COMMON_ARGS_H

#include "base/map_numbers.h"
#include "merge/codec/json_scan.h"
#include "merge/trace.h"

/* Appended to another tool's key or category that would be mistaken for one of ours. */
#define ARGS_RENAMED " (original)"

/* Appended to a key of a range's begin event if the end event has the same key with another
 * value. */
#define ARGS_AT_BEGIN " (begin)"

#define ARGS_SLOTS (512 * (FIELD_COUNT / 64))

struct args {
    struct trace *trace;
    struct buffer text; /* the kept arguments so far, each after a comma */

    /* Scratch space for json_scan_members(). */
    struct json_scan scan;
    struct buffer copy;

    /* A hash table from key to field. It is sparse, so that most other keys miss at once. */
    struct args_slot {
        const char *key;
        uint32_t size;
        int field;
    } slots[ARGS_SLOTS];
};

void args_start(struct args *args, struct trace *trace);
void args_free(struct args *args);

/* Takes the "args" object of an event in one of our timelines. */
void args_take_ours(struct args *args, const struct json_value *object, struct event *event);

/* Takes one argument of another tool's event, which must have its category already. If the event
 * `communicates`, matching will add fields to it, so arguments with the keys of those are
 * renamed. */
void args_take_member(struct args *args, const struct json_value *member, struct event *event,
                      bool communicates);

/* Merges a range's end event into its begin event: the fields, and the kept arguments of both. */
void args_join(struct args *args, struct event *begin, const struct event *end);

/* These add a kept argument. The key must not be that of a field. */
void args_add_int(struct args *args, const char *key, int64_t value);
void args_add_text(struct args *args, const char *key, const char *text);

/* `json` must be one valid JSON value. */
void args_add_json(struct args *args, const char *key, const char *json);

/* Whether a field has this key. */
bool args_is_ours(const struct args *args, const char *key);

/* Stores the kept arguments, points the event's FIELD_ARGS at them, and starts the next event. */
void args_finish(struct args *args, struct event *event);

#endif
