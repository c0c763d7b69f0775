/* Builds the summary slices that stand for the events which a size limit leaves out of one track.
 * They do not overlap. */
#ifndef MERGE_WRITE_FOLDED_SLICES_H
#define MERGE_WRITE_FOLDED_SLICES_H

#include "merge/trace.h"

#define FOLDED_SLICES_NAME "folded events"
#define FOLDED_SLICES_TRACK_SUFFIX " folded"

struct folded_slice {
    int64_t start_ns, end_ns;
    int64_t events;
    int64_t busy_ns; /* the length of the union of their intervals */
    int64_t longest_ns;
    uint32_t longest_name;
};

typedef ARRAY(struct folded_slice) folded_slices;

/* Adds an event to the last summary, or begins another once that spans span_ns. Events must come
 * sorted by start. Returns false when out of memory. */
bool folded_slices_fold(folded_slices *summaries, const struct event *event, int64_t span_ns);

/* Returns a summary as an event. `name` is the id of FOLDED_SLICES_NAME. */
struct event folded_slices_slice(const struct folded_slice *summary, uint32_t track, uint32_t name);

/* Whether the event is such a summary, as in a timeline that was reduced before. */
static inline bool folded_slices_is_one(const struct event *event)
{
    return event->category == CATEGORY_TRACER && fields_has(&event->fields, FIELD_FUNCTION);
}

/* Returns how many of the run's recorded events this one stands for. */
int64_t folded_slices_events_in(const struct event *event);

#endif
