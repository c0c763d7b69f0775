#include "merge/write/timeline.h"

#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "merge/write/destinations.h"
#include "merge/write/flows.h"
#include "merge/write/placer.h"

#define FLOWS_PERCENT 2

struct timeline {
    const struct trace *trace;
    const struct sort_budget *budget;
    struct sorter *sorter;
    struct flows *flows;
    struct canvas canvas;
    struct destinations destinations;

    /* Of the track being written. */
    int64_t track;
    struct placer placer;
    int64_t first_tid, named_lanes;
    int64_t allocated_bytes;
    struct row row; /* of its last slice */

    int64_t named_pid; /* of the last host */
};

/* Calls a function of each writer that has it. */
#define DRAW(timeline, function, ...)                                \
    for (size_t w = 0; w < (timeline)->destinations.count; w++) {    \
        struct writer *writer = (timeline)->destinations.writers[w]; \
        if (writer->function && (timeline)->canvas.rc == 0)          \
            writer->function(writer, __VA_ARGS__);                   \
    }

struct timeline *timeline_create(const struct trace *trace, const struct sort_budget *budget,
                                 int percent)
{
    struct timeline *timeline = calloc(1, sizeof(*timeline));

    if (!timeline)
        return NULL;
    timeline->trace = trace;
    timeline->budget = budget;
    timeline->sorter = sorter_create(budget, percent - FLOWS_PERCENT);
    timeline->flows = flows_create(budget, FLOWS_PERCENT);
    if (timeline->sorter && timeline->flows)
        return timeline;
    timeline_destroy(timeline);
    return NULL;
}

void timeline_destroy(struct timeline *timeline)
{
    if (!timeline)
        return;
    sorter_destroy(timeline->sorter);
    flows_destroy(timeline->flows);
    placer_free(&timeline->placer);
    free(timeline);
}

static int add_in_order(struct timeline *timeline, const struct event *event,
                        const struct arrows *arrows, struct error *err)
{
    const struct track *track = &timeline->trace->tracks.items[event->track];
    struct sort_key key = {{(uint64_t)(track->kind == TRACK_SAMPLES) << 60 |
                                (uint64_t)track->rank << 36 | (uint64_t)track->kind << 32 |
                                event->track,
                            (uint64_t)event->start_ns, ~(uint64_t)event->end_ns}};
    int64_t words[EVENT_MAX_WORDS + sizeof(*arrows) / sizeof(int64_t)];
    char *end = (char *)event_pack(event, words);

    if (arrows && (arrows->out_count || arrows->in))
        end = mempcpy(end, arrows, sizeof(*arrows));
    return sorter_add(timeline->sorter, key, words, (size_t)(end - (char *)words), err);
}

int timeline_add(struct timeline *timeline, const struct event *event, const struct arrows *arrows,
                 struct error *err)
{
    return event_is_flow(event) ? flows_add(timeline->flows, event, err)
                                : add_in_order(timeline, event, arrows, err);
}

static int take_flow_point(void *context, struct event *point, struct error *err)
{
    return add_in_order(context, point, NULL, err);
}

static void draw_own_arrow(struct timeline *timeline, bool is_launch, struct arrow_end end)
{
    end.kind = is_launch ? ARROW_LAUNCH : ARROW_TRANSFER;
    end.category = is_launch ? TIMELINE_LAUNCH_FLOW : TIMELINE_TRANSFER_FLOW;
    end.name = is_launch ? "launch" : "transfer";
    DRAW(timeline, arrow, &timeline->row, &end)
}

/* After their slice, or Perfetto would bind them to the one around it. */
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

static struct row row_of(const struct timeline *timeline, const struct event *event)
{
    int64_t lane = timeline->placer.lane;
    return (struct row){trace_rank_of(timeline->trace, event), lane, timeline->first_tid + lane};
}

static void draw_kept_flow_points(struct timeline *timeline)
{
    const struct placer *placer = &timeline->placer;

    for (size_t i = 0; i < placer->bound_count; i++) {
        const struct event *point = &placer->points.items[i];
        struct row row = row_of(timeline, point);
        struct arrow_end end = {ARROW_KEPT,
                                point->shape == SHAPE_FLOW_START,
                                (uint64_t)point->fields.value[FIELD_SEQ],
                                point->start_ns,
                                trace_category_name(timeline->trace, point->category),
                                trace_name(timeline->trace, point->name)};

        if (!flows_is_drawn(timeline->flows, point))
            continue;
        DRAW(timeline, arrow, &row, &end)
    }
}

static void draw_row(struct timeline *timeline, const struct track *track)
{
    struct buffer name = {0};

    buffer_add_string(&name, trace_name(timeline->trace, track->name));
    if (timeline->row.lane)
        buffer_printf(&name, " (%lld)", (long long)timeline->row.lane + 1);
    DRAW(timeline, row, &timeline->row, buffer_string(&name))
    buffer_free(&name);
    timeline->named_lanes++;
}

static void draw_kept_counter(struct timeline *timeline, const struct event *event)
{
    struct counter_value value = {TIMELINE_FIRST_PID + trace_rank_of(timeline->trace, event),
                                  event->start_ns, trace_name(timeline->trace, event->name),
                                  .kept = event};

    DRAW(timeline, counter, &value)
}

static void draw_sample(struct timeline *timeline, const struct event *event)
{
    const struct trace *trace = timeline->trace;
    uint32_t host = trace->tracks.items[event->track].rank;
    int64_t bits = fields_get(&event->fields, FIELD_VALUE, 0);
    struct counter_value value = {timeline_host_pid(trace, host), event->start_ns,
                                  trace_name(trace, event->name), .unit = field_key(FIELD_VALUE)};

    if (value.pid != timeline->named_pid) {
        struct path name = path_format("host %s", trace_name(trace, trace->hosts.items[host].name));

        DRAW(timeline, process, value.pid, name.text)
        timeline->named_pid = value.pid;
    }
    memcpy(&value.value, &bits, sizeof(bits));
    DRAW(timeline, counter, &value)
}

/* Allocations come in the order of time, so their sum is the memory in use. */
static void draw_memory_in_use(struct timeline *timeline, const struct event *event)
{
    const struct trace *trace = timeline->trace;
    const struct track *track = &trace->tracks.items[event->track];
    int64_t bytes = event_bytes(event);

    timeline->allocated_bytes += strcmp(trace_name(trace, event->name), "free") ? bytes : -bytes;
    timeline->allocated_bytes = CLAMP(timeline->allocated_bytes, 0, INT64_C(1) << 60);
    struct counter_value value = {TIMELINE_FIRST_PID + track->rank, event->start_ns,
                                  trace_name(trace, track->name), .unit = "bytes",
                                  .value = (double)timeline->allocated_bytes};

    DRAW(timeline, counter, &value)
}

static void draw_on_lane(struct timeline *timeline, const struct event *event,
                         const struct arrows *arrows)
{
    if (event->track != timeline->track) {
        timeline->track = event->track;
        timeline->allocated_bytes = 0;
        timeline->first_tid += timeline->named_lanes;
        timeline->named_lanes = 0;
    }
    canvas_check_memory(&timeline->canvas, placer_take(&timeline->placer, timeline->trace, event));
    if (!event_is_flow(event)) {
        timeline->row = row_of(timeline, event);
        if (timeline->row.lane == timeline->named_lanes)
            draw_row(timeline, &timeline->trace->tracks.items[event->track]);
        DRAW(timeline, slice, &timeline->row, event)
        draw_arrows(timeline, event, arrows);
    }
    draw_kept_flow_points(timeline);
    if (event->category == CATEGORY_GPU_MEMORY)
        draw_memory_in_use(timeline, event);
}

static void draw_event(struct timeline *timeline, const struct sorted_record *record)
{
    struct event event;
    const void *rest = event_unpack(&event, record->data);
    const struct arrows *arrows =
        rest == (const char *)record->data + record->size_bytes ? NULL : rest;

    if (event.shape == SHAPE_COUNTER)
        draw_kept_counter(timeline, &event);
    else if (event.shape == SHAPE_ARROWS)
        draw_arrows(timeline, &event, arrows);
    else if (event.category == CATEGORY_SAMPLE)
        draw_sample(timeline, &event);
    else
        draw_on_lane(timeline, &event, arrows);
}

static int draw_events(struct timeline *timeline, struct error *err)
{
    struct sorted_record record;
    int rc = sorter_rewind(timeline->sorter, err);

    /* Viewers take a thread whose tid is some pid for that process's main thread. */
    timeline->first_tid = timeline_host_pid(timeline->trace, timeline->trace->hosts.count);
    timeline->track = -1;
    while (rc == 0 && (rc = sorter_next(timeline->sorter, &record, err)) > 0) {
        draw_event(timeline, &record);
        rc = timeline->canvas.rc;
    }
    return rc < 0 ? rc : trace_check(timeline->trace, err);
}

void writer_add_rank_name(struct buffer *out, const struct trace *trace, size_t rank)
{
    const char *host = trace_host_of(trace, rank);

    buffer_printf(out, "rank %zu (%s)", rank, host ? host : "unknown");
}

static void draw_ranks(struct timeline *timeline)
{
    struct buffer name = {0};

    for (size_t rank = 0; rank < timeline->trace->ranks.count; rank++) {
        if (timeline->trace->ranks.items[rank].left_out)
            continue;
        name.size = 0;
        writer_add_rank_name(&name, timeline->trace, rank);
        DRAW(timeline, process, TIMELINE_FIRST_PID + (int64_t)rank, buffer_string(&name))
    }
    buffer_free(&name);
}

static void draw_rate(struct timeline *timeline, int64_t pid, const struct counter *counter)
{
    struct counter_value value = {pid, .name = counter->name, .unit = "MB/s", .decimals = 6};
    double previous = -1;

    for (size_t step = 0; step <= counter->steps; step++) {
        double bytes_per_s = step < counter->steps ? round(counter->bytes_per_s[step]) : 0;

        if (bytes_per_s == previous)
            continue;
        previous = bytes_per_s;
        value.time_ns = (int64_t)step * counter->step_ns;
        value.value = bytes_per_s / 1e6;
        DRAW(timeline, counter, &value)
    }
}

static void draw_rates(struct timeline *timeline, const struct counter *counters, size_t count)
{
    int64_t pid = TIMELINE_FIRST_PID + (int64_t)timeline->trace->ranks.count;

    if (!count)
        return;
    DRAW(timeline, process, pid, "bandwidth")
    for (size_t i = 0; i < count; i++)
        draw_rate(timeline, pid, &counters[i]);
}

int timeline_write(struct timeline *timeline, const char *path, const struct exports *exports,
                   const struct timeline_extras *extras, struct error *err)
{
    struct canvas *canvas = &timeline->canvas;
    int rc = flows_pair(timeline->flows, extras->last_arrow,
                        &(struct event_sink){take_flow_point, timeline}, err);

    if (rc == 0)
        rc = flows_bind(timeline->flows, timeline->trace, timeline->sorter, err);
    if (rc < 0)
        return rc;
    *canvas = (struct canvas){timeline->trace, timeline->budget, extras->header, .err = err};
    destinations_open(&timeline->destinations, canvas, path, exports);
    draw_ranks(timeline);
    draw_rates(timeline, extras->counters, extras->counter_count);
    if (canvas->rc == 0)
        canvas->rc = draw_events(timeline, err);
    destinations_close(&timeline->destinations, canvas);
    return canvas->rc;
}
