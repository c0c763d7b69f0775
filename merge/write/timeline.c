#include "merge/write/timeline.h"

#include <stdlib.h>

#include "merge/write/counters.h"
#include "merge/write/destinations.h"
#include "merge/write/flows.h"
#include "merge/write/folded_slices.h"
#include "merge/write/layout.h"
#include "merge/write/sort_record.h"

#define FLOWS_PERCENT 2

struct timeline {
    const struct trace *trace;
    const struct sort_budget *budget;
    struct sorter *sorter;
    struct flows flows;
    struct canvas canvas;
    struct destinations destinations;
    struct counter_state counters;

    /* This process writes the ranks from first_rank up to, but not including, end_rank. */
    struct distributed *team;
    size_t first_rank, end_rank;

    /* Being written; -1 before the first, and the number of ranks for the hosts' samples. */
    int64_t rank;

    /* Of the track that is being written. */
    int64_t track;
    struct track_layout layout;
    int64_t first_tid, named_lanes;
    struct lane_row row; /* of its last slice */

    /* Under a size limit: the summaries of what the current track has left out. */
    struct size_limit *limit;
    uint32_t summaries_name, folding_track;
    folded_slices summaries;
};

struct timeline *timeline_create(struct trace *trace, const struct sort_budget *budget, int percent)
{
    struct timeline *timeline = calloc(1, sizeof(*timeline));

    if (!timeline)
        return NULL;
    timeline->trace = trace;
    timeline->budget = budget;
    timeline->end_rank = SIZE_MAX;
    timeline->summaries_name = string_table_add_string(&trace->names, FOLDED_SLICES_NAME);
    timeline->sorter = sorter_create(budget, percent - FLOWS_PERCENT);
    timeline->flows.sorter = sorter_create(budget, FLOWS_PERCENT);
    if (timeline->sorter && timeline->flows.sorter)
        return timeline;
    timeline_destroy(timeline);
    return NULL;
}

void timeline_destroy(struct timeline *timeline)
{
    if (!timeline)
        return;
    sorter_destroy(timeline->sorter);
    sorter_destroy(timeline->flows.sorter);
    free(timeline->flows.bound);
    layout_free(&timeline->layout);
    free(timeline->summaries.items);
    free(timeline);
}

static bool shows(const struct trace *trace, const struct selection *selection, size_t rank)
{
    return !trace->ranks.items[rank].left_out && selection_has_rank(selection, rank);
}

void timeline_share(struct timeline *timeline, struct distributed *team,
                    const struct selection *selection)
{
    const struct trace *trace = timeline->trace;
    size_t index = (size_t)distributed_index(team), size = (size_t)distributed_size(team),
           shown = 0, before = 0;

    for (size_t rank = 0; rank < trace->ranks.count; rank++)
        shown += shows(trace, selection, rank);
    timeline->team = team;
    timeline->end_rank = 0;
    for (size_t rank = 0; rank < trace->ranks.count; rank++) {
        size_t owner = MIN(before * size / MAX(shown, 1), size - 1);

        timeline->first_rank += owner < index;
        timeline->end_rank += owner <= index;
        before += shows(trace, selection, rank);
    }
}

static int add_if_ours(struct timeline *timeline, const struct event *event,
                       const struct arrows *arrows, struct error *err)
{
    const struct track *track = &timeline->trace->tracks.items[event->track];
    bool is_ours = track->kind == TRACK_SAMPLES
                       ? !distributed_index(timeline->team)
                       : track->rank >= timeline->first_rank && track->rank < timeline->end_rank;

    return is_ours ? sort_record_add(timeline->sorter, timeline->trace, event, arrows, err) : 0;
}

int timeline_add(struct timeline *timeline, const struct event *event, const struct arrows *arrows,
                 struct error *err)
{
    return event_is_flow(event) ? flows_add(&timeline->flows, event, err)
                                : add_if_ours(timeline, event, arrows, err);
}

static int take_flow_point(void *context, struct event *point, struct error *err)
{
    return add_if_ours(context, point, NULL, err);
}

static void draw_own_arrow(struct timeline *timeline, bool is_launch, struct arrow_end end)
{
    if (timeline->limit && !size_limit_keeps_arrow(timeline->limit, end.id))
        return;
    timeline->canvas.pass->entries++;
    end.kind = is_launch ? ARROW_LAUNCH : ARROW_TRANSFER;
    end.category = is_launch ? TIMELINE_LAUNCH_FLOW : TIMELINE_TRANSFER_FLOW;
    end.name = is_launch ? "launch" : "transfer";
    DRAW(&timeline->canvas, arrow, &timeline->row, &end)
}

/* Arrows must follow their slice, or Perfetto would bind them to the enclosing one. */
static void draw_arrows(struct timeline *timeline, const struct event *event,
                        const struct arrows *arrows)
{
    for (uint32_t i = 0; arrows && i < arrows->out_count; i++)
        draw_own_arrow(timeline, arrows->out_is_launch,
                       (struct arrow_end){.starts = true,
                                          .id = arrows->first_out + i,
                                          .time_ns = event->start_ns});
    if (arrows && arrows->in)
        draw_own_arrow(timeline, arrows->in_is_launch,
                       (struct arrow_end){.id = arrows->in, .time_ns = arrows->in_ns});
}

static int64_t tid_of(const struct timeline *timeline, int64_t lane)
{
    return timeline->first_tid + lane * (int64_t)timeline->trace->ranks.count;
}

static struct lane_row row_of(const struct timeline *timeline, const struct event *event)
{
    int64_t lane = timeline->layout.lane;
    return (struct lane_row){trace_rank_of(timeline->trace, event), lane, tid_of(timeline, lane)};
}

static void draw_kept_flow_points(struct timeline *timeline)
{
    const struct track_layout *layout = &timeline->layout;

    for (size_t i = 0; i < layout->bound_count; i++) {
        const struct event *point = &layout->points.items[i];
        struct lane_row row = row_of(timeline, point);
        struct arrow_end end = {ARROW_KEPT,
                                point->shape == SHAPE_FLOW_START,
                                (uint64_t)point->fields.value[FIELD_SEQ],
                                point->start_ns,
                                trace_category_name(timeline->trace, point->category),
                                trace_name(timeline->trace, point->name)};

        if (!flows_is_drawn(&timeline->flows, point))
            continue;
        DRAW(&timeline->canvas, arrow, &row, &end)
    }
}

/* Announces the current row, named after its track and numbered from the second lane on. */
static void draw_row(struct timeline *timeline, const struct track *track, const char *suffix)
{
    struct buffer name = {0};

    buffer_add_string(&name, trace_name(timeline->trace, track->name));
    buffer_add_string(&name, suffix);
    if (timeline->row.lane)
        buffer_printf(&name, " (%lld)", (long long)timeline->row.lane + 1);
    DRAW(&timeline->canvas, row, &timeline->row, buffer_string(&name))
    buffer_free(&name);
    timeline->named_lanes++;
}

static void begin_rows(struct timeline *timeline, int64_t track)
{
    timeline->track = track;
    timeline->first_tid = tid_of(timeline, timeline->named_lanes);
    timeline->named_lanes = 0;
}

/* Writes a track's summaries on a row of their own beneath it, where they need not nest with the
 * slices that were kept. */
static void draw_summaries(struct timeline *timeline)
{
    const folded_slices *summaries = &timeline->summaries;

    if (!summaries->count)
        return;
    const struct track *track = &timeline->trace->tracks.items[timeline->folding_track];

    begin_rows(timeline, -1);
    timeline->row = (struct lane_row){track->rank, 0, timeline->first_tid};
    draw_row(timeline, track, FOLDED_SLICES_TRACK_SUFFIX);
    for (size_t i = 0; i < summaries->count; i++) {
        struct event slice = folded_slices_slice(&summaries->items[i], timeline->folding_track,
                                                 timeline->summaries_name);

        DRAW(&timeline->canvas, slice, &timeline->row, &slice)
    }
    timeline->canvas.pass->entries += (int64_t)summaries->count;
    timeline->summaries.count = 0;
}

/* Applies the size limit to an event. Returns true if it is left out. */
static bool fold(struct timeline *timeline, struct event *event)
{
    struct size_limit *limit = timeline->limit;
    uint32_t rank = trace_rank_of(timeline->trace, event);

    /* Other tools' arrows are dropped, since the slices that they bind to would change with the
     * level. */
    if (event_is_flow(event))
        return true;
    if (size_limit_keeps(limit, event)) {
        /* A timeline with matches must have arrows, so without arrows the matches go too. */
        if (!size_limit_keeps_any_arrow(limit))
            event->fields.present &= ~FIELD_BIT(FIELD_MATCH);
        return false;
    }
    if (folded_slices_events_in(event) && !size_limit_empties(limit, rank))
        canvas_check_memory(&timeline->canvas, folded_slices_fold(&timeline->summaries, event,
                                                                  size_limit_span_ns(limit, rank)));
    return true;
}

static void draw_on_lane(struct timeline *timeline, const struct event *event,
                         const struct arrows *arrows)
{
    if (event->track != timeline->track)
        begin_rows(timeline, event->track);
    canvas_check_memory(&timeline->canvas, layout_take(&timeline->layout, timeline->trace, event));
    if (!event_is_flow(event)) {
        timeline->row = row_of(timeline, event);
        if (timeline->row.lane == timeline->named_lanes)
            draw_row(timeline, &timeline->trace->tracks.items[event->track], "");
        DRAW(&timeline->canvas, slice, &timeline->row, event)
        draw_arrows(timeline, event, arrows);
    }
    timeline->canvas.pass->entries++;
    draw_kept_flow_points(timeline);
}

static void enter_rank(struct timeline *timeline, int64_t rank)
{
    const struct trace *trace = timeline->trace;

    if (rank == timeline->rank)
        return;
    DRAW(&timeline->canvas, flush)
    if (rank == (int64_t)trace->ranks.count && !distributed_index(timeline->team))
        destinations_add_parts(&timeline->destinations, &timeline->canvas);
    timeline->rank = rank;
    /* Tids start above all pids, since viewers take a thread whose tid equals a pid for that
     * process's main thread. */
    timeline->first_tid = timeline_host_pid(trace, trace->hosts.count) + rank;
    timeline->named_lanes = 0;
}

static void enter_track(struct timeline *timeline, uint32_t number)
{
    const struct track *track = &timeline->trace->tracks.items[number];

    draw_summaries(timeline);
    enter_rank(timeline,
               track->kind == TRACK_SAMPLES ? (int64_t)timeline->trace->ranks.count : track->rank);
    counters_start_track(&timeline->counters);
    timeline->folding_track = number;
}

static void draw_event(struct timeline *timeline, const struct sorted_record *record)
{
    struct event event;
    const struct arrows *arrows = sort_record_unpack(record, &event);

    if (event.track != timeline->folding_track)
        enter_track(timeline, event.track);
    if (event.shape == SHAPE_COUNTER) {
        counters_draw_kept(&timeline->counters, &event);
    } else if (event.shape == SHAPE_ARROWS) {
        draw_arrows(timeline, &event, arrows);
    } else if (event.category == CATEGORY_SAMPLE) {
        counters_draw_sample(&timeline->counters, &event);
    } else {
        if (!timeline->limit || !fold(timeline, &event))
            draw_on_lane(timeline, &event, arrows);
        if (event.category == CATEGORY_GPU_MEMORY)
            counters_draw_memory(&timeline->counters, &event);
    }
}

static void start_pass(struct timeline *timeline, const struct timeline_pass *pass)
{
    layout_free(&timeline->layout);
    timeline->layout = (struct track_layout){0};
    timeline->counters = (struct counter_state){.canvas = &timeline->canvas};
    timeline->rank = timeline->track = -1;
    timeline->folding_track = UINT32_MAX;
    timeline->summaries.count = 0;
    timeline->limit = pass->limit;
    if (pass->limit)
        size_limit_start(pass->limit, pass->level);
}

static int draw_events(struct timeline *timeline, struct error *err)
{
    struct sorted_record record;
    int rc = sorter_rewind(timeline->sorter, err);

    while (rc == 0 && (rc = sorter_next(timeline->sorter, &record, err)) > 0) {
        draw_event(timeline, &record);
        rc = timeline->canvas.rc;
    }
    if (rc == 0) {
        draw_summaries(timeline);
        enter_rank(timeline, (int64_t)timeline->trace->ranks.count);
        rc = timeline->canvas.rc;
    }
    return rc < 0 ? rc : trace_check(timeline->trace, err);
}

static void draw_ranks(struct timeline *timeline)
{
    struct buffer name = {0};

    for (size_t rank = 0; rank < timeline->trace->ranks.count; rank++) {
        if (timeline->trace->ranks.items[rank].left_out)
            continue;
        name.size = 0;
        writer_add_rank_name(&name, timeline->trace, rank);
        DRAW(&timeline->canvas, process, TIMELINE_FIRST_PID + (int64_t)rank, buffer_string(&name))
    }
    buffer_free(&name);
}

int timeline_finish(struct timeline *timeline, uint64_t last_arrow, struct error *err)
{
    int rc = flows_pair(&timeline->flows, timeline->trace, last_arrow,
                        &(struct event_sink){take_flow_point, timeline}, err);

    if (rc == 0)
        rc = flows_bind(&timeline->flows, timeline->trace, timeline->sorter, err);
    return rc < 0 || !timeline->team ? rc : flows_share(&timeline->flows, timeline->team, err);
}

int timeline_count_levels(struct timeline *timeline, struct size_limit *limit, struct error *err)
{
    return size_limit_count(limit, timeline->sorter, err);
}

int timeline_write(struct timeline *timeline, struct timeline_pass *pass,
                   const struct timeline_extras *extras, struct error *err)
{
    struct canvas *canvas = &timeline->canvas;

    *canvas = (struct canvas){timeline->trace, timeline->budget, extras->header, pass,
                              timeline->team,  .err = err};
    start_pass(timeline, pass);
    destinations_open(&timeline->destinations, canvas);
    if (!distributed_index(timeline->team)) {
        draw_ranks(timeline);
        counters_draw_rates(&timeline->counters, extras->counters, extras->counter_count);
    }
    if (canvas->rc == 0)
        canvas->rc = draw_events(timeline, err);
    destinations_close(&timeline->destinations, canvas);
    map_free(&timeline->counters.next_times);
    return canvas->rc;
}
