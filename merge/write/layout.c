#include "merge/write/layout.h"

#include <stdlib.h>

/* At most this many arrow ends wait for the next slice. Further ones are dropped. */
#define MAX_WAITING 1024

void layout_free(struct track_layout *layout)
{
    free(layout->points.items);
    lanes_free(&layout->lanes);
}

static void enter_track(struct track_layout *layout, const struct trace *trace, uint32_t track)
{
    enum track_kind kind = trace->tracks.items[track].kind;

    layout->track_after = (int64_t)track + 1;
    layout->points.count = 0;
    layout->slice_lane = layout->slice_start_ns = -1;
    lanes_reset(&layout->lanes, kind == TRACK_THREAD || kind == TRACK_GPU_RANGES);
}

/* Binds a point to a slice that is open at its time. An end that has none waits for the next slice,
 * and a start that has none is dropped. */
static bool take_point(struct track_layout *layout, const struct event *point)
{
    if (point->start_ns == layout->slice_start_ns)
        layout->lane = layout->slice_lane;
    else if (fields_has(&point->fields, FIELD_ASYNC))
        layout->lane = -1;
    else
        layout->lane = lanes_find_busy(&layout->lanes, point->start_ns, layout->slice_lane);
    if (layout->lane < 0 &&
        (point->shape == SHAPE_FLOW_START || layout->points.count >= MAX_WAITING))
        return true;
    if (!ARRAY_PUSH(layout->points, *point))
        return false;
    if (layout->lane >= 0) {
        layout->points.items[layout->points.count - 1] = layout->points.items[0];
        layout->points.items[0] = *point;
        layout->bound_count = 1;
    }
    return true;
}

bool layout_take(struct track_layout *layout, const struct trace *trace, const struct event *event)
{
    if (layout->bound_count) {
        layout->points.count -= layout->bound_count;
        if (layout->points.count)
            layout->points.items[0] = layout->points.items[layout->points.count];
        layout->bound_count = 0;
    }
    if ((int64_t)event->track + 1 != layout->track_after)
        enter_track(layout, trace, event->track);
    if (event_is_flow(event))
        return take_point(layout, event);
    layout->lane = lanes_place(&layout->lanes, event->start_ns, event->end_ns);
    if (event->shape == SHAPE_SLICE) {
        layout->slice_lane = layout->lane;
        layout->slice_start_ns = event->start_ns;
        for (; layout->bound_count < layout->points.count; layout->bound_count++)
            layout->points.items[layout->bound_count].start_ns = event->start_ns;
    }
    return layout->lane >= 0;
}
