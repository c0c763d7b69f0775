/* What the questions about single slices share: their arguments, their names and their threads. */
#ifndef ANALYSIS_REPORT_SLICES_H
#define ANALYSIS_REPORT_SLICES_H

#include "merge/codec/json_scan.h"
#include "merge/trace.h"

/* Set `trace`, and leave the rest zero. Running out of memory is noted in the trace. */
struct slices {
    struct trace *trace;
    struct json_scan scan;
    struct buffer text;
};

void slices_free(struct slices *slices);

/* Whether the text of another tool's arguments has this in it, which is far cheaper than parsing.
 */
bool slices_args_mention(const struct slices *slices, const struct event *event, const char *word);

/* Those arguments as an object that lasts until the next call, or NULL. */
const struct json_value *slices_args(struct slices *slices, const struct event *event);

/* Adds the event's name to `names`, without a step's number or what emit_nvtx() appends. */
uint32_t slices_label(const struct trace *trace, const struct event *event,
                      struct string_table *names);

/* Whether it is a slice of work on the host, and not the profiler's own window. */
bool slices_is_on_host(const struct trace *trace, const struct event *event);

/* The rest need the names of the tracks, so all events must have been read. */

/* A timeline has put what overlaps on further lanes. This gives the track that they came from. */
uint32_t slices_thread_of(const struct trace *trace, uint32_t track);

/* Whether the track only shows again what a GPU's streams did, as TensorFlow has some. */
bool slices_repeat_gpu(const struct trace *trace, uint32_t track);

#endif
