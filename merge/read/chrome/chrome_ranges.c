#include "merge/read/chrome/chrome_ranges.h"

#include <stdlib.h>

#define RANGES_PERCENT 10

/* Beginnings beyond this depth have lost their ends. */
#define MAX_OPEN 65536

struct open_range {
    struct event event;
    int64_t offset;
};

struct chrome_ranges {
    struct sorter *sorter;
    ARRAY(struct open_range) open;
};

void chrome_ranges_destroy(struct chrome_ranges *ranges)
{
    if (!ranges)
        return;
    sorter_destroy(ranges->sorter);
    free(ranges->open.items);
    free(ranges);
}

int chrome_ranges_add(struct chrome *chrome, const struct event *event, uint64_t scope,
                      int64_t offset, struct error *err)
{
    struct sort_key key = {{scope ? scope | UINT64_C(1) << 63 : event->track,
                            (uint64_t)(event->start_ns + EVENT_MAX_NS), (uint64_t)offset}};

    if (!chrome->ranges && (chrome->ranges = calloc(1, sizeof(*chrome->ranges))))
        chrome->ranges->sorter = sorter_create(chrome->import->budget, RANGES_PERCENT);
    if (!chrome->ranges || !chrome->ranges->sorter)
        return error_no_memory(err);
    return sorter_add_event(chrome->ranges->sorter, key, event, err);
}

static void deliver(struct chrome *chrome, struct event *event, int64_t offset)
{
    import_event(chrome->import, event, NULL, offset);
    if (chrome->dialect->on_ordered)
        chrome->dialect->on_ordered(chrome, event);
}

static void close_range(struct chrome *chrome, const struct event *end)
{
    struct open_range *range = &chrome->ranges->open.items[--chrome->ranges->open.count];

    range->event.shape = SHAPE_SLICE;
    range->event.end_ns = end->start_ns;
    args_join(&chrome->import->args, &range->event, end);
    deliver(chrome, &range->event, range->offset);
}

static void close_all(struct chrome *chrome)
{
    struct chrome_ranges *ranges = chrome->ranges;
    struct event end = {.start_ns = chrome->last_ns};

    fields_set(&end.fields, FIELD_UNFINISHED, 1);
    if (ranges->open.count)
        damage_add(&chrome->import->source->damage, DAMAGE_UNCLOSED, ranges->open.items[0].offset,
                   (int64_t)ranges->open.count);
    while (ranges->open.count)
        close_range(chrome, &end);
}

static bool take(struct chrome *chrome, struct event *event, struct sort_key key)
{
    struct chrome_ranges *ranges = chrome->ranges;
    int64_t offset = (int64_t)key.part[2];

    if (event->shape == SHAPE_OPEN) {
        if (ranges->open.count == MAX_OPEN)
            close_all(chrome);
        if (key.part[0] >> 63)
            fields_set(&event->fields, FIELD_ASYNC, 1);
        return ARRAY_PUSH(ranges->open, (struct open_range){*event, offset});
    }
    if (event->shape == SHAPE_CLOSE && ranges->open.count) {
        close_range(chrome, event);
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
    struct event event;

    if (!chrome->ranges)
        return 0;
    int rc = sorter_rewind(chrome->ranges->sorter, err);

    for (uint64_t scope = 0;
         rc >= 0 && (rc = sorter_next(chrome->ranges->sorter, &record, err)) > 0;) {
        if (record.key.part[0] != scope)
            close_all(chrome);
        scope = record.key.part[0];
        event_unpack(&event, record.data);
        if (!take(chrome, &event, record.key))
            rc = error_no_memory(err);
    }
    close_all(chrome);
    return rc;
}
