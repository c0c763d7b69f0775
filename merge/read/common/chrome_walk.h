/* Walks a file in Chrome's trace format, from any tool, and calls a visitor for each top-level key
 * and each entry of traceEvents. It skips or repairs malformed parts, and records them as
 * damage. */
#ifndef MERGE_READ_COMMON_CHROME_WALK_H
#define MERGE_READ_COMMON_CHROME_WALK_H

#include "merge/codec/json_parser.h"
#include "merge/read/common/damage.h"
#include "merge/read/common/format.h"

/* A file that is being read as Chrome JSON. It must not be moved while it is open. */
struct chrome_file {
    struct json json;
    const char *path;           /* borrowed */
    struct decompressor *bytes; /* one of these two gives the text, and the other is NULL */
    struct to_json *converter;
};

/* Opens the file, through its format's converter if that has one. Close it even if this fails. */
int chrome_file_open(struct chrome_file *file, const char *path, const struct trace_format *format,
                     struct error *err);
void chrome_file_close(struct chrome_file *file);

/* The members of one entry of traceEvents. Each is NULL if absent, and valid only during the call
 * of the visitor. */
struct chrome_entry {
    const struct json_value *all, *name, *cat, *pid, *tid, *ts, *dur, *args;
    char phase;
    bool has_others; /* it has further members, which are only in `all` */
    int64_t offset;
};

/* A visitor returns this to end the walk early, and the walk then returns it too. */
#define CHROME_STOP 1

struct chrome_visitor {
    void *context;
    struct damage *damage;

    /* Called for each top-level key other than traceEvents. It must consume the value from `json`,
     * and leave any fault set there. If either function is NULL, those parts are skipped. */
    int (*on_key)(void *context, const char *key, struct json *json, struct error *err);
    int (*on_entry)(void *context, const struct chrome_entry *entry, struct error *err);

    /* Set by the walk. */
    bool is_object, has_events;
};

/* Walks one JSON document. Fails with -E2BIG if it exceeds a limit of the parser. */
int chrome_walk(struct chrome_file *file, struct chrome_visitor *visitor, struct error *err);

/* Opens the file, walks its first document and closes it. */
int chrome_walk_file(const char *path, const struct trace_format *format,
                     struct chrome_visitor *visitor, struct error *err);

/* After a walk: whether another document follows, as in files that were concatenated. Any other
 * text there is recorded as damage. */
bool chrome_walk_has_more(struct json *json, struct damage *damage);

/* Whether a member of an entry is one of those that struct chrome_entry names. */
bool chrome_entry_holds(const struct chrome_entry *entry, const struct json_value *member);

#endif
