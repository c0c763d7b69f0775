/* The slices that stand for the events that one track has left out. They follow each other. */
#ifndef MERGE_WRITE_FOLDED_SLICES_H
#define MERGE_WRITE_FOLDED_SLICES_H

#include "merge/trace.h"

#define FOLDED_SLICES_NAME "folded events"
#define FOLDED_SLICES_TRACK_SUFFIX " folded"

struct folded_slice {
    int64_t start_ns, end_ns;
    int64_t events;
    int64_t busy_ns; /* the union of their times */
    int64_t longest_ns;
    uint32_t longest_name;
};

/* An ARRAY. */
struct folded_slices {
    struct folded_slice *items;
    size_t count, capacity;
};

/* Events come by start. False when out of memory. */
bool folded_slices_fold(struct folded_slices *summaries, const struct event *event,
                        int64_t span_ns);

/* `name` is that of FOLDED_SLICES_NAME. */
struct event folded_slices_slice(const struct folded_slice *summary, uint32_t track, uint32_t name);

/* Whether it is such a slice, as in a timeline that was reduced before. */
static inline bool folded_slices_is_one(const struct event *event)
{
    return event->category == CATEGORY_TRACER && fields_has(&event->fields, FIELD_FUNCTION);
}

/* How many of the run's events it stands for. */
int64_t folded_slices_events_in(const struct event *event);

#endif
