/* Collects events and metadata into a batch, and packs it. The builder is reused for each batch of
 * a stream. Single-threaded. */
#ifndef AGENT_DRAIN_BATCH_BUILDER_H
#define AGENT_DRAIN_BATCH_BUILDER_H

#include "proto/ping.h"
#include "store/batch.h"
#include "store/columns.h"

/* The functions that add to a batch return no errors. When out of memory they set `failed`, which
 * batch_builder_finish() reports. */
struct batch_builder {
    struct batch_source source;
    struct columns_writer *columns;
    ARRAY(Ct__Launch *) launches;   /* borrowed */
    ARRAY(Ct__Process *) processes; /* borrowed; a row names its process by position */
    ARRAY(Ct__Note *) notes;
    ARRAY(Ct__ThreadName *) thread_names;
    ARRAY(Ct__Pings *) pings;
    ARRAY(Ct__Gap *) gaps;
    ARRAY(Ct__Window *) windows;
    size_t text_bytes; /* the total size of the notes and thread names */
    struct buffer events;
    const struct clock_pair *stamp; /* in recovery, the time to use instead of now; or NULL */
    int64_t flushed_id;             /* as in a Batch */
    bool holds_back;
    bool follows_idle;
    uint64_t finished; /* the number of batches finished so far */
    bool failed;
};

int batch_builder_init(struct batch_builder *batch, const char *job, struct error *err);
void batch_builder_free(struct batch_builder *batch);

/* Whether the batch must be finished now, to stay within the size that readers accept. */
bool batch_builder_is_full(const struct batch_builder *batch);

static inline int64_t batch_builder_now_ns(const struct batch_builder *batch)
{
    return batch->stamp ? batch->stamp->raw_ns : clock_now_ns();
}

/* Adds a process to the batch, resets its counts, and returns its position for
 * batch_builder_add_event(). The batch borrows and updates the process until it is finished. */
uint32_t batch_builder_list(struct batch_builder *batch, Ct__Process *process);
void batch_builder_add_event(struct batch_builder *batch, uint32_t position, uint64_t id,
                             const struct event *event);

/* Adds a note on what the trace lacks. `source` is a process, a launch, or 0 for the node. Empty
 * text is ignored. */
void batch_builder_add_note(struct batch_builder *batch, uint64_t source, const char *text,
                            bool is_guess);
void batch_builder_add_exception(struct batch_builder *batch, uint64_t process, int64_t raised_ns,
                                 const char *text);
void batch_builder_name_thread(struct batch_builder *batch, uint64_t process, uint32_t thread,
                               const char *name);
void batch_builder_add_pings(struct batch_builder *batch, uint64_t reference,
                             const struct ping *pings, size_t count);

/* These copy their message. */
void batch_builder_add_gap(struct batch_builder *batch, const Ct__Gap *gap);
void batch_builder_add_window(struct batch_builder *batch, const Ct__Window *window);

/* Packs the batch into `out`, and starts the next. */
int batch_builder_finish(struct batch_builder *batch, Ct__Origin origin, struct buffer *out,
                         struct error *err);

#endif
