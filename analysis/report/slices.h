/* Helpers for analyses that look at single slices (events with a duration): their imported
 * arguments, their labels and their threads. */
#ifndef ANALYSIS_REPORT_SLICES_H
#define ANALYSIS_REPORT_SLICES_H

#include "merge/codec/json_scan.h"
#include "merge/trace.h"

/* Scratch space for parsing arguments. Set `trace`, and leave the rest zero. Running out of memory
 * is noted in the trace. */
struct slices {
    struct trace *trace;
    struct json_scan scan;
    struct buffer text, path;
};

void slices_free(struct slices *slices);

/* Whether an imported event's arguments contain `word`. This is far cheaper than parsing them. */
bool slices_args_mention(const struct slices *slices, const struct event *event, const char *word);

/* Parses those arguments. Returns an object that is valid until the next call, or NULL. */
const struct json_value *slices_args(struct slices *slices, const struct event *event);

/* Adds the event's name to `names` and returns its id. The number of a step, and the suffix that
 * PyTorch's emit_nvtx() appends, are removed so that such events group together. */
uint32_t slices_label(const struct trace *trace, const struct event *event,
                      struct string_table *names);

/* Returns the path of the module that a range of --pytorch is a call of, without the wrappers of
 * DDP, FSDP, checkpointing and torch.compile; or NULL. It is valid until the next call. */
const char *slices_module_path(struct slices *slices, const struct event *event);

/* Returns the same path as one of the trace's names, or 0. */
uint32_t slices_module_name(struct slices *slices, const struct event *event);

/* Whether the event is a slice of CPU work. The profiler's own span over the trace is not. */
bool slices_is_on_host(const struct trace *trace, const struct event *event);

/* The functions below use track names, so call them only after all events have been read. */

/* A timeline moves overlapping slices of one thread to extra tracks, called lanes. Returns the
 * track that a lane was split from, or else `track` itself. */
uint32_t slices_thread_of(const struct trace *trace, uint32_t track);

/* Whether a track only repeats the work of a GPU's streams, as some of TensorFlow's do. */
bool slices_repeat_gpu(const struct trace *trace, uint32_t track);

#endif
