/* Opens whatever the user names as input, recognised by its content. */
#ifndef MERGE_READ_INPUT_H
#define MERGE_READ_INPUT_H

#include "merge/sorter.h"
#include "merge/trace.h"

struct input_request {
    char *const *paths;
    size_t count;
    int64_t attempt; /* UNKNOWN for the latest */
};

/* A format. Opening describes the run in `trace`, which stays borrowed. Reading delivers the
 * events, aligned, and may add tracks and notes. */
struct reader {
    bool (*detect)(const char *path);
    int (*open)(const struct input_request *request, struct trace *trace, void **state,
                struct error *err);
    int (*read)(void *state, const struct sort_budget *budget, const struct event_sink *sink,
                struct error *err);
    void (*close)(void *state); /* also after a failed opening */
};

extern const struct reader store_reader, timeline_reader;

struct input {
    const struct reader *reader;
    void *state;
};

/* A folder stands for the inputs in it. Close the input even if this fails. */
int input_open(struct input *input, const struct input_request *request, struct trace *trace,
               struct error *err);
void input_close(struct input *input);

#endif
