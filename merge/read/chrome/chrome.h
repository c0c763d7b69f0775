/* Imports a trace in Chrome's format. What a tool means by it beyond the format is its dialect. */
#ifndef MERGE_READ_CHROME_CHROME_H
#define MERGE_READ_CHROME_CHROME_H

#include "merge/read/common/chrome_walk.h"
#include "merge/read/import/import.h"

/* An entry on its way to becoming an event. */
struct chrome_event {
    const struct chrome_entry *entry;
    struct event event;       /* without its track and arguments */
    uint32_t process, thread; /* names: the text of its pid and tid */
    size_t worker;
    struct comm_attributes facts;
    bool has_facts;
    bool in_order; /* a mark that on_ordered() should see */
};

struct chrome {
    struct import *import;
    const struct chrome_dialect *dialect;
    void *state; /* the dialect's: all zeroes at first */
    struct buffer text;
    struct map process_names, process_labels, thread_names, categories;
    struct map counter_owners; /* the first process with each name, plus one */
    struct sorter *ranges;     /* for chrome_ranges_add(); NULL until it is needed */

    /* The last entry's, which the next usually shares. */
    struct chrome_recent {
        char text[24];
        uint32_t size, value;
    } recent_pid, recent_tid, recent_category;
    uint32_t recent_place;
    int64_t last_ns;
};

/* Maps one of a tool's categories to ours. */
struct chrome_category {
    const char *name;
    enum category category;
};

/* What one tool means by its Chrome JSON, beyond the format itself. Every member is optional. */
struct chrome_dialect {
    bool in_ns;         /* its times are nanoseconds, although the format says microseconds */
    size_t state_bytes; /* the size of chrome->state */

    /* Reads the file twice, so that all process and thread names are known before any event.
     * on_first_pass() then sees every entry of the first pass. */
    bool needs_names_first;
    void (*on_first_pass)(struct chrome *chrome, const struct chrome_entry *entry);

    /* on_key() is called for these top-level keys. The list ends with NULL. */
    const char *const *keys;
    void (*on_key)(struct chrome *chrome, const char *key, const struct json_value *value);

    /* The list ends with a NULL name. Other categories keep their names. */
    const struct chrome_category *categories;

    /* May change the event. False drops it. */
    bool (*on_event)(struct chrome *chrome, struct chrome_event *event);

    /* After all entries: each thread's B and E ranges as they end, and marks `in_order`, by time.
     */
    void (*on_ordered)(struct chrome *chrome, const struct event *event);

    /* Also after a failure. The places have their names. */
    void (*on_end)(struct chrome *chrome);
};

/* The `import` of a format with a dialect. Fails with -EALREADY if the file turns out to be one of
 * our timelines, whose header another program has moved behind the events. */
int chrome_import(struct import *import, const struct input_file *input, struct error *err);

/* These are valid until the next of them, or the next new name. */
const char *chrome_text(struct chrome *chrome, const struct json_value *value);
const char *chrome_process_name(const struct chrome *chrome, uint32_t process);
const char *chrome_thread_name(const struct chrome *chrome, uint32_t process, uint32_t thread);

/* A rank is one process of the timeline, so a track may have to tell which of the file's it was. */
void chrome_name_place(struct chrome *chrome, struct place *place, bool with_process);

/* Collects the begin and end events that a file lists separately, in any order, and the marks that
 * are `in_order`. `scope` is 0 for a range that nests on its thread, and otherwise the key that the
 * two ends of an asynchronous range share. */
int chrome_ranges_add(struct chrome *chrome, const struct event *event, uint64_t scope,
                      int64_t offset, struct error *err);

/* Pairs those into slices, and imports them. */
int chrome_ranges_finish(struct chrome *chrome, struct error *err);

/* Whether the flow is one of the arrows from a launch to its work, which we draw ourselves. */
bool chrome_is_launch_flow(const struct chrome_event *event);

#endif
