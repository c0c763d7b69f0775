/* The batch that the node agent is filling. */
#ifndef AGENT_DRAFT_BATCH_H
#define AGENT_DRAFT_BATCH_H

#include "proto/ping.h"
#include "store/batch.h"
#include "store/columns.h"

/* Adders that run out of memory set `failed`, which draft_batch_finish() reports. */
struct draft_batch {
    struct batch_source source;
    struct columns_writer *columns;
    ARRAY(Ct__Launch *) launches;   /* borrowed */
    ARRAY(Ct__Process *) processes; /* borrowed; a row names its process by position */
    ARRAY(Ct__Note *) notes;
    ARRAY(Ct__ThreadName *) thread_names;
    ARRAY(Ct__Pings *) pings;
    ARRAY(Ct__Gap *) gaps;
    ARRAY(Ct__Stack *) stacks;
    ARRAY(Ct__Window *) windows;
    size_t text_bytes; /* of all the above that hold text */
    struct buffer events;
    const struct clock_pair *stamp; /* instead of the present, for what was left behind; or NULL */
    int64_t flushed_id;             /* as in a Batch */
    bool holds_back;
    bool follows_idle;
    uint64_t finished; /* drafts so far */
    bool failed;
};

int draft_batch_init(struct draft_batch *draft, const char *job, struct error *err);
void draft_batch_free(struct draft_batch *draft);

/* Whether it is time to finish it, to stay within what a reader accepts. */
bool draft_batch_is_full(const struct draft_batch *draft);

static inline int64_t draft_batch_now_ns(const struct draft_batch *draft)
{
    return draft->stamp ? draft->stamp->raw_ns : clock_now_ns();
}

/* Lists the process, with no rows yet, and returns its position. */
uint32_t draft_batch_list(struct draft_batch *draft, Ct__Process *process);
void draft_batch_add_event(struct draft_batch *draft, uint32_t position, uint64_t id,
                           const struct event *event);

/* Empty text is no note. */
void draft_batch_add_note(struct draft_batch *draft, uint64_t source, const char *text,
                          bool is_guess);
void draft_batch_name_thread(struct draft_batch *draft, uint64_t process, uint32_t thread,
                             const char *name);
void draft_batch_add_pings(struct draft_batch *draft, uint64_t reference, const struct ping *pings,
                           size_t count);

/* These copy. */
void draft_batch_add_gap(struct draft_batch *draft, const Ct__Gap *gap);
void draft_batch_add_stack(struct draft_batch *draft, const Ct__Stack *stack);
void draft_batch_add_window(struct draft_batch *draft, const Ct__Window *window);

/* Packs the batch into `out`, and starts the next. */
int draft_batch_finish(struct draft_batch *draft, Ct__Origin origin, struct buffer *out,
                       struct error *err);

#endif
