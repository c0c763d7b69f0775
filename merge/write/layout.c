#include "merge/write/layout.h"

#include <stdlib.h>

/* Any more ends that wait for one slice are dropped. */
#define MAX_WAITING 1024

void layout_free(struct layout *placer)
{
    free(placer->points.items);
    lanes_free(&placer->lanes);
}

static void enter_track(struct layout *placer, const struct trace *trace, uint32_t track)
{
    enum track_kind kind = trace->tracks.items[track].kind;

    placer->track_after = (int64_t)track + 1;
    placer->points.count = 0;
    placer->slice_lane = placer->slice_start_ns = -1;
    lanes_reset(&placer->lanes, kind == TRACK_THREAD || kind == TRACK_GPU_RANGES);
}

static bool take_point(struct layout *placer, const struct event *point)
{
    if (point->start_ns == placer->slice_start_ns)
        placer->lane = placer->slice_lane;
    else if (fields_has(&point->fields, FIELD_ASYNC))
        placer->lane = -1;
    else
        placer->lane = lanes_find_busy(&placer->lanes, point->start_ns, placer->slice_lane);
    if (placer->lane < 0 &&
        (point->shape == SHAPE_FLOW_START || placer->points.count >= MAX_WAITING))
        return true;
    if (!ARRAY_PUSH(placer->points, *point))
        return false;
    if (placer->lane >= 0) {
        placer->points.items[placer->points.count - 1] = placer->points.items[0];
        placer->points.items[0] = *point;
        placer->bound_count = 1;
    }
    return true;
}

bool layout_take(struct layout *placer, const struct trace *trace, const struct event *event)
{
    if (placer->bound_count) {
        placer->points.count -= placer->bound_count;
        if (placer->points.count)
            placer->points.items[0] = placer->points.items[placer->points.count];
        placer->bound_count = 0;
    }
    if ((int64_t)event->track + 1 != placer->track_after)
        enter_track(placer, trace, event->track);
    if (event_is_flow(event))
        return take_point(placer, event);
    placer->lane = lanes_place(&placer->lanes, event->start_ns, event->end_ns);
    if (event->shape == SHAPE_SLICE) {
        placer->slice_lane = placer->lane;
        placer->slice_start_ns = event->start_ns;
        for (; placer->bound_count < placer->points.count; placer->bound_count++)
            placer->points.items[placer->bound_count].start_ns = event->start_ns;
    }
    return placer->lane >= 0;
}
