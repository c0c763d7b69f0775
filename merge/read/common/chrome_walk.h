/* Steps through a document in Chrome's trace format, whoever wrote it, and past its damage. */
#ifndef MERGE_READ_COMMON_CHROME_WALK_H
#define MERGE_READ_COMMON_CHROME_WALK_H

#include "merge/codec/json_parser.h"
#include "merge/read/common/damage.h"

/* The members of one entry of traceEvents. Each is NULL if absent. */
struct chrome_entry {
    const struct json_value *all, *name, *cat, *pid, *tid, *ts, *dur, *args;
    char phase;
    bool has_others; /* members that are none of these */
    int64_t offset;
};

/* A visitor's result that ends the walk early, which the walk then returns. */
#define CHROME_STOP 1

struct chrome_visitor {
    void *context;
    struct damage *damage;

    /* For each key of the top level but traceEvents. It must take the value from `json`, and leave
     * any fault there. */
    int (*on_key)(void *context, const char *key, struct json *json, struct error *err);
    int (*on_entry)(void *context, const struct chrome_entry *entry, struct error *err);

    /* Set by the walk. */
    bool is_object, has_events;
};

/* Takes one document. Fails with -E2BIG past a limit, and `path` is only for that message. */
int chrome_walk(struct json *json, const char *path, struct chrome_visitor *visitor,
                struct error *err);

/* An on_key that wants nothing. */
int chrome_skip_key(void *context, const char *key, struct json *json, struct error *err);

/* After that: whether another document follows. Anything else there is damage. */
bool chrome_walk_has_more(struct json *json, struct damage *damage);

/* Whether a member of an entry has a place in struct chrome_entry. */
bool chrome_entry_holds(const struct chrome_entry *entry, const struct json_value *member);

#endif
