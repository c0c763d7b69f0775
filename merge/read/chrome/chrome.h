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
    struct chrome_ranges *ranges;

    /* The last entry's, which the next usually shares. */
    struct chrome_recent {
        char text[24];
        uint32_t size, value;
    } recent_pid, recent_tid, recent_category;
    uint32_t recent_place;
    int64_t last_ns;
};

/* Only `name` is needed. */
struct chrome_dialect {
    const char *name;
    bool in_ns; /* its times are nanoseconds, against the format */
    size_t state_bytes;

    /* It reads the file twice, to have all processes' names first. This sees that first pass. */
    void (*on_survey)(struct chrome *chrome, const struct chrome_entry *entry);

    /* The keys of the top level that on_key() wants, ending with NULL. */
    const char *const *keys;
    void (*on_key)(struct chrome *chrome, const char *key, const struct json_value *value);

    /* Our category for one of its own, or -1. */
    int (*category)(const char *name);

    /* May change the event. False drops it. */
    bool (*on_event)(struct chrome *chrome, struct chrome_event *event);

    /* After all entries: each thread's B and E ranges as they end, and marks `in_order`, by time.
     */
    void (*on_ordered)(struct chrome *chrome, const struct event *event);

    /* Also after a failure. The places have their names. */
    void (*on_end)(struct chrome *chrome);
};

extern const struct chrome_dialect chrome_plain, chrome_kineto, chrome_tensorflow1,
    chrome_tensorflow2, chrome_xplane, chrome_paddle_timeline, chrome_paddle_profiler,
    chrome_horovod;

/* Fails with -EALREADY if the file turns out to be a timeline of ours. */
int chrome_import(struct import *import, const char *path, const struct chrome_dialect *dialect,
                  struct error *err);

/* These are valid until the next of them, or the next new name. */
const char *chrome_text(struct chrome *chrome, const struct json_value *value);
const char *chrome_process_name(const struct chrome *chrome, uint32_t process);
const char *chrome_thread_name(const struct chrome *chrome, uint32_t process, uint32_t thread);

/* A rank is one process of the timeline, so a track may have to tell which of the file's it was. */
void chrome_name_place(struct chrome *chrome, struct place *place, bool with_process);

/* For a dialect that needs only the names from its first pass. */
void chrome_survey_names(struct chrome *chrome, const struct chrome_entry *entry);

/* Whether the flow is one of the arrows from a launch to its work, which we draw ourselves. */
bool chrome_is_launch_flow(const struct chrome_event *event);

#endif
