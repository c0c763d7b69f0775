/* Collects an event's arguments. Those that analysis uses become fields, and the rest are kept as
 * JSON among the trace's texts, if it has those. */
#ifndef MERGE_READ_COMMON_ARGS_H
#define MERGE_READ_COMMON_ARGS_H

#include "merge/codec/json_value.h"
#include "merge/trace.h"

/* Follows another tool's key or category that would be taken for one of ours. */
#define ARGS_RENAMED " (original)"

/* Follows the key of a range's beginning if its end has that key with another value. */
#define ARGS_AT_BEGIN " (begin)"

#define ARGS_SLOTS (512 * (FIELD_COUNT / 64))

struct args {
    struct trace *trace;
    struct buffer text;

    /* The fields by their keys. Most keys are none, and meet an empty slot. */
    struct args_slot {
        const char *key;
        uint32_t size;
        int field;
    } slots[ARGS_SLOTS];
};

void args_start(struct args *args, struct trace *trace);
void args_free(struct args *args);

/* From a timeline of ours. */
void args_take_ours(struct args *args, const struct json_value *object, struct event *event);

/* From another tool, once the event has its category. If it `communicates`, matching will add
 * fields, whose keys must stay free. */
void args_take_member(struct args *args, const struct json_value *member, struct event *event,
                      bool communicates);

/* Gives a range the fields of its end, and collects what both have kept. */
void args_join(struct args *args, struct event *begin, const struct event *end);

/* These take only keys that are none of a field's. */
void args_add_int(struct args *args, const char *key, int64_t value);
void args_add_text(struct args *args, const char *key, const char *text);

/* `json` is one valid value. */
void args_add_json(struct args *args, const char *key, const char *json);

/* Whether a field has this key. */
bool args_is_ours(const struct args *args, const char *key);

/* Gives the event what was collected, and starts afresh. */
void args_finish(struct args *args, struct event *event);

#endif
