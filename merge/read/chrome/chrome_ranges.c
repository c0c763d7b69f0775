/* Pairs a Chrome trace's begin and end events into slices. The file may list them in any order, so
 * they are sorted by thread, or by asynchronous scope, and then by time. */
#include <stdlib.h>

#include "merge/read/chrome/chrome.h"

#define RANGES_PERCENT 10

/* With this many ranges open on one thread, their end events are assumed to be lost. */
#define MAX_OPEN 65536

struct open_range {
    struct event event;
    int64_t offset;
};

typedef ARRAY(struct open_range) range_stack;

int chrome_ranges_add(struct chrome *chrome, const struct event *event, uint64_t scope,
                      int64_t offset, struct error *err)
{
    struct sort_key key = {{scope ? scope | UINT64_C(1) << 63 : event->track,
                            (uint64_t)(event->start_ns + EVENT_MAX_NS), (uint64_t)offset}};

    if (!chrome->ranges &&
        !(chrome->ranges = sorter_create(chrome->import->budget, RANGES_PERCENT)))
        return error_no_memory(err);
    return sorter_add_event(chrome->ranges, key, event, err);
}

static void deliver(struct chrome *chrome, struct event *event, int64_t offset)
{
    import_event(chrome->import, event, NULL, offset);
    if (chrome->dialect->on_ordered)
        chrome->dialect->on_ordered(chrome, event);
}

static void close_range(struct chrome *chrome, range_stack *open, const struct event *end)
{
    struct open_range *range = &open->items[--open->count];

    range->event.shape = SHAPE_SLICE;
    range->event.end_ns = end->start_ns;
    args_join(&chrome->import->args, &range->event, end);
    deliver(chrome, &range->event, range->offset);
}

/* Ends the ranges that are still open, as unfinished, at the last time seen. */
static void close_all(struct chrome *chrome, range_stack *open)
{
    struct event end = {.start_ns = chrome->last_ns};

    fields_set(&end.fields, FIELD_UNFINISHED, 1);
    if (open->count)
        damage_add(&chrome->import->source->damage, DAMAGE_UNCLOSED, open->items[0].offset,
                   (int64_t)open->count);
    while (open->count)
        close_range(chrome, open, &end);
}

static bool take(struct chrome *chrome, range_stack *open, struct event *event, struct sort_key key)
{
    int64_t offset = (int64_t)key.part[2];

    if (event->shape == SHAPE_OPEN) {
        if (open->count == MAX_OPEN)
            close_all(chrome, open);
        if (key.part[0] >> 63)
            fields_set(&event->fields, FIELD_ASYNC, 1);
        return ARRAY_PUSH(*open, (struct open_range){*event, offset});
    }
    if (event->shape == SHAPE_CLOSE && open->count) {
        close_range(chrome, open, event);
        return true;
    }
    if (event->shape == SHAPE_CLOSE)
        damage_add(&chrome->import->source->damage, DAMAGE_UNOPENED, offset, 1);
    event->shape = SHAPE_MARK;
    deliver(chrome, event, offset);
    return true;
}

int chrome_ranges_finish(struct chrome *chrome, struct error *err)
{
    struct sorted_record record;
    range_stack open = {0};
    struct event event;

    if (!chrome->ranges)
        return 0;
    int rc = sorter_rewind(chrome->ranges, err);

    for (uint64_t scope = 0; rc >= 0 && (rc = sorter_next(chrome->ranges, &record, err)) > 0;) {
        if (record.key.part[0] != scope)
            close_all(chrome, &open);
        scope = record.key.part[0];
        event_unpack(&event, record.data);
        if (!take(chrome, &open, &event, record.key))
            rc = error_no_memory(err);
    }
    close_all(chrome, &open);
    free(open.items);
    return rc;
}
