#include "merge/write/folded_slices.h"

int64_t folded_slices_events_in(const struct event *event)
{
    if (folded_slices_is_one(event))
        return CLAMP(fields_get(&event->fields, FIELD_CALLS, 0), 0, INT32_MAX);
    return event_is_counted(event) && !fields_has(&event->fields, FIELD_DERIVED);
}

/* Begins a summary. Whatever part of the previous one lasts past start_ns moves to the new one. */
static bool begin_next(folded_slices *summaries, int64_t start_ns)
{
    struct folded_slice next = {start_ns, start_ns, .longest_ns = -1};
    struct folded_slice *last = summaries->count ? &summaries->items[summaries->count - 1] : NULL;

    if (last && last->end_ns > start_ns) {
        next.end_ns = last->end_ns;
        next.busy_ns = last->end_ns - start_ns;
        last->busy_ns = MAX(last->busy_ns - next.busy_ns, 0);
        last->end_ns = start_ns;
    }
    return ARRAY_PUSH(*summaries, next);
}

bool folded_slices_fold(folded_slices *summaries, const struct event *event, int64_t span_ns)
{
    bool is_summary = folded_slices_is_one(event);

    if ((!summaries->count ||
         event->start_ns - summaries->items[summaries->count - 1].start_ns >= span_ns) &&
        !begin_next(summaries, event->start_ns))
        return false;
    struct folded_slice *summary = &summaries->items[summaries->count - 1];
    int64_t added_ns = MAX(event->end_ns - MAX(summary->end_ns, event->start_ns), 0);

    summary->events += folded_slices_events_in(event);
    summary->busy_ns +=
        is_summary ? CLAMP(fields_get(&event->fields, FIELD_BUSY_NS, 0), 0, added_ns) : added_ns;
    summary->end_ns = MAX(summary->end_ns, event->end_ns);
    if (event->end_ns - event->start_ns > summary->longest_ns) {
        summary->longest_ns = event->end_ns - event->start_ns;
        summary->longest_name =
            is_summary ? (uint32_t)event->fields.value[FIELD_FUNCTION] : event->name;
    }
    return true;
}

struct event folded_slices_slice(const struct folded_slice *summary, uint32_t track, uint32_t name)
{
    struct event slice = {summary->start_ns,           summary->end_ns,     track, name,
                          .category = CATEGORY_TRACER, .shape = SHAPE_SLICE};

    fields_set(&slice.fields, FIELD_CALLS, summary->events);
    fields_set(&slice.fields, FIELD_BUSY_NS, summary->busy_ns);
    fields_set(&slice.fields, FIELD_FUNCTION, summary->longest_name);
    return slice;
}
