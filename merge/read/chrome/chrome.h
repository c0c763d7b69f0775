/* Imports a trace in Chrome's JSON format. This module handles the format itself, and calls a
 * `struct chrome_dialect` for what one tool means by it: which events are kernels, which rank a
 * process is, and so on. */
#ifndef MERGE_READ_CHROME_CHROME_H
#define MERGE_READ_CHROME_CHROME_H

#include "merge/read/common/chrome_walk.h"
#include "merge/read/import/import.h"

/* An entry while it is being converted. A dialect's on_event() may change any member. */
struct chrome_event {
    const struct chrome_entry *entry;
    struct event event; /* its track and arguments are filled in afterwards */
    uint32_t pid, tid;  /* the text of the entry's pid and tid, as name ids */
    size_t process;     /* the index of its process in the import */
    struct comm_attrs attrs;
    bool has_attrs;
    bool in_order; /* set on a mark that on_ordered() should see */
};

/* The state of the document that is being read. */
struct chrome {
    struct import *import;
    struct trace *trace; /* the import's */
    const struct chrome_dialect *dialect;
    void *state; /* the dialect's own; all zeroes at first */
    struct buffer text;
    struct map process_names, process_labels, thread_names, categories;
    struct map counter_owners; /* by counter name: the first pid that used it, plus one */
    struct sorter *ranges;     /* for chrome_ranges_add(); NULL until it is needed */

    /* Caches of the last entry's values, which the next entry usually repeats. */
    struct chrome_recent {
        char text[24];
        uint32_t size, value;
    } recent_pid, recent_tid, recent_category;
    uint32_t recent_thread;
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

    /* Called for each entry other than metadata. Returns false to drop the event. */
    bool (*on_event)(struct chrome *chrome, struct chrome_event *event);

    /* Called after all entries, thread by thread and in the order of time: with each B/E range when
     * it ends, and with each mark that was set `in_order`. */
    void (*on_ordered)(struct chrome *chrome, const struct event *event);

    /* Called last, even after a failure, so it can free the dialect's state. The threads have their
     * names by then. */
    void (*on_end)(struct chrome *chrome);
};

/* Imports a file whose format has a dialect. Fails with -EALREADY if the file turns out to be one
 * of our timelines, whose header another program has moved behind the events. */
int chrome_import(struct import *import, const struct input_file *input, struct error *err);

/* These return "" for what is absent. The text is valid until the next call of any of them, or
 * until a name is added to the trace. */
#define chrome_text(chrome, value) json_text(&(chrome)->text, value)
const char *chrome_process_name(const struct chrome *chrome, uint32_t pid);
const char *chrome_thread_name(const struct chrome *chrome, uint32_t pid, uint32_t tid);

/* Sets the name of a thread's track. A rank becomes one process of the timeline, so if the file has
 * several pids, `with_process` puts the pid's name first. */
void chrome_name_thread(struct chrome *chrome, struct import_thread *thread, bool with_process);

/* Collects the begin and end events that a file lists separately, in any order, and the marks that
 * are `in_order`. `scope` is 0 for a range that nests on its thread, and otherwise the key that the
 * two ends of an asynchronous range share. */
int chrome_ranges_add(struct chrome *chrome, const struct event *event, uint64_t scope,
                      int64_t offset, struct error *err);

/* Pairs those into slices, and imports them. */
int chrome_ranges_finish(struct chrome *chrome, struct error *err);

/* Whether the event belongs to an arrow from a launch to its GPU work. Those are dropped, since we
 * draw our own. */
bool chrome_is_launch_flow(const struct chrome_event *event);

#endif
