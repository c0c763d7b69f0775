/* The slices that stand for the events that one track has left out. They follow each other. */
#ifndef MERGE_WRITE_SUMMARIES_H
#define MERGE_WRITE_SUMMARIES_H

#include "merge/trace.h"

#define SUMMARIES_NAME "folded events"
#define SUMMARIES_TRACK_SUFFIX " folded"

struct summary {
    int64_t start_ns, end_ns;
    int64_t events;
    int64_t busy_ns; /* the union of their times */
    int64_t longest_ns;
    uint32_t longest_name;
};

/* An ARRAY. */
struct summaries {
    struct summary *items;
    size_t count, capacity;
};

/* Events come by start. False when out of memory. */
bool summaries_fold(struct summaries *summaries, const struct event *event, int64_t span_ns);

/* `name` is that of SUMMARIES_NAME. */
struct event summaries_slice(const struct summary *summary, uint32_t track, uint32_t name);

/* Whether it is such a slice, as in a timeline that was reduced before. */
static inline bool summaries_is_one(const struct event *event)
{
    return event->category == CATEGORY_TRACER && fields_has(&event->fields, FIELD_FUNCTION);
}

/* How many of the run's events it stands for. */
int64_t summaries_events_in(const struct event *event);

#endif
