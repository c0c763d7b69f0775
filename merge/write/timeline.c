#include "merge/write/timeline.h"

#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"
#include "merge/write/args.h"
#include "merge/write/flows.h"
#include "merge/write/output.h"
#include "merge/write/placer.h"

#define FLUSH_BYTES (256 << 10)
#define FLOWS_PERCENT 2

struct timeline {
    const struct trace *trace;
    struct sorter *sorter;
    struct flows *flows;
    struct buffer text;

    /* Of the track being written. Its lanes have successive tids. */
    int64_t track;
    struct placer placer;
    int64_t first_tid, named_lanes;
    int64_t allocated_bytes;

    int64_t named_pid; /* of the last host */

    /* `"pid":P,"tid":T,"ts":` of the last lane used, which the next slice nearly always shares. */
    struct buffer place;
    int64_t place_tid;
};

struct timeline *timeline_create(const struct trace *trace, const struct sort_budget *budget,
                                 int percent)
{
    struct timeline *timeline = calloc(1, sizeof(*timeline));

    if (!timeline)
        return NULL;
    timeline->trace = trace;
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
    buffer_free(&timeline->text);
    buffer_free(&timeline->place);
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

static void add_microseconds(struct buffer *out, int64_t ns)
{
    int rest = (int)(ns % 1000);
    const char decimals[] = {'.', (char)('0' + rest / 100), (char)('0' + rest / 10 % 10),
                             (char)('0' + rest % 10)};

    buffer_add_int(out, ns / 1000);
    buffer_add(out, decimals, sizeof(decimals));
}

static void add_place(struct timeline *timeline, int64_t time_ns)
{
    buffer_add(&timeline->text, timeline->place.data, timeline->place.size);
    add_microseconds(&timeline->text, time_ns);
}

static void add_flow_point(struct timeline *timeline, const struct arrows *arrows, bool starts,
                           uint64_t id, int64_t time_ns)
{
    struct buffer *out = &timeline->text;

    buffer_add_string(out, starts ? ",\n{\"ph\":\"s\"," : ",\n{\"ph\":\"f\",\"bp\":\"e\",");
    buffer_add_string(out, (starts ? arrows->out_is_launch : arrows->in_is_launch)
                               ? "\"cat\":\"" TIMELINE_LAUNCH_FLOW "\",\"name\":\"launch\",\"id\":"
                               : "\"cat\":\"" TIMELINE_TRANSFER_FLOW
                                 "\",\"name\":\"transfer\",\"id\":");
    buffer_add_int(out, (int64_t)id);
    add_place(timeline, time_ns);
    buffer_add_char(out, '}');
}

/* `opening` runs up to the category's key. */
static void start_event(struct timeline *timeline, const char *opening, const struct event *event)
{
    struct buffer *out = &timeline->text;

    buffer_add_string(out, opening);
    text_add_json(out, trace_category_name(timeline->trace, event->category));
    buffer_add_string(out, ",\"name\":");
    text_add_json(out, trace_name(timeline->trace, event->name));
}

static void add_slice(struct timeline *timeline, const struct event *event)
{
    struct buffer *out = &timeline->text;

    start_event(timeline,
                event->shape == SHAPE_MARK ? ",\n{\"ph\":\"i\",\"s\":\"t\",\"cat\":"
                                           : ",\n{\"ph\":\"X\",\"cat\":",
                event);
    add_place(timeline, event->start_ns);
    if (event->shape != SHAPE_MARK) {
        buffer_add_string(out, ",\"dur\":");
        add_microseconds(out, event->end_ns - event->start_ns);
    }
    args_add(out, timeline->trace, &event->fields);
    buffer_add_char(out, '}');
}

/* After their slice, or Perfetto would bind them to the one around it. */
static void add_arrows(struct timeline *timeline, const struct event *event,
                       const struct arrows *arrows)
{
    for (uint32_t i = 0; arrows && i < arrows->out_count; i++)
        add_flow_point(timeline, arrows, true, arrows->first_out + i, event->start_ns);
    if (arrows && arrows->in)
        add_flow_point(timeline, arrows, false, arrows->in, arrows->in_ns);
}

/* Names a process, with tid 0, or a thread, and gives it its place in the order. */
static void add_naming(struct buffer *out, const char *what, int64_t pid, int64_t tid,
                       const char *name)
{
    buffer_printf(
        out,
        "{\"ph\":\"M\",\"name\":\"%s_name\",\"pid\":%lld,\"tid\":%lld,\"args\":{\"name\":", what,
        (long long)pid, (long long)tid);
    text_add_json(out, name);
    buffer_printf(out,
                  "}},\n{\"ph\":\"M\",\"name\":\"%s_sort_index\",\"pid\":%lld,\"tid\":%lld,"
                  "\"args\":{\"sort_index\":%lld}}",
                  what, (long long)pid, (long long)tid, (long long)(tid ? tid : pid));
}

static void name_lane(struct timeline *timeline, const struct track *track, int64_t lane)
{
    struct buffer name = {0};

    buffer_add_string(&name, trace_name(timeline->trace, track->name));
    if (lane)
        buffer_printf(&name, " (%lld)", (long long)lane + 1);
    buffer_add_string(&timeline->text, ",\n");
    add_naming(&timeline->text, "thread", TIMELINE_FIRST_PID + track->rank,
               timeline->first_tid + lane, buffer_string(&name));
    buffer_free(&name);
}

static void enter_lane(struct timeline *timeline, const struct event *event, int64_t lane)
{
    if (timeline->first_tid + lane == timeline->place_tid)
        return;
    timeline->place_tid = timeline->first_tid + lane;
    timeline->place.size = 0;
    buffer_add_string(&timeline->place, ",\"pid\":");
    buffer_add_int(&timeline->place, TIMELINE_FIRST_PID + trace_rank_of(timeline->trace, event));
    buffer_add_string(&timeline->place, ",\"tid\":");
    buffer_add_int(&timeline->place, timeline->place_tid);
    buffer_add_string(&timeline->place, ",\"ts\":");
}

static void add_kept_flow_points(struct timeline *timeline)
{
    const struct placer *placer = &timeline->placer;

    for (size_t i = 0; i < placer->bound_count; i++) {
        const struct event *point = &placer->points.items[i];

        if (!flows_is_drawn(timeline->flows, point))
            continue;
        enter_lane(timeline, point, placer->lane);
        start_event(timeline,
                    point->shape == SHAPE_FLOW_START ? ",\n{\"ph\":\"s\",\"cat\":"
                                                     : ",\n{\"ph\":\"f\",\"bp\":\"e\",\"cat\":",
                    point);
        buffer_add_string(&timeline->text, ",\"id\":");
        buffer_add_int(&timeline->text, point->fields.value[FIELD_SEQ]);
        add_place(timeline, point->start_ns);
        buffer_add_char(&timeline->text, '}');
    }
}

/* Its category tells it from those that follow from the slices. */
static void add_kept_counter(struct timeline *timeline, const struct event *event)
{
    struct buffer *out = &timeline->text;

    start_event(timeline, ",\n{\"ph\":\"C\",\"cat\":", event);
    buffer_add_string(out, ",\"pid\":");
    buffer_add_int(out, TIMELINE_FIRST_PID + trace_rank_of(timeline->trace, event));
    buffer_add_string(out, ",\"tid\":0,\"ts\":");
    add_microseconds(out, event->start_ns);
    args_add(out, timeline->trace, &event->fields);
    buffer_add_char(out, '}');
}

/* Leaves the value and two braces to the caller. */
static void start_counter_value(struct buffer *out, int64_t pid, const char *name, int64_t time_ns,
                                const char *unit)
{
    buffer_add_string(out, ",\n{\"ph\":\"C\",\"name\":");
    text_add_json(out, name);
    buffer_printf(out, ",\"pid\":%lld,\"tid\":0,\"ts\":", (long long)pid);
    add_microseconds(out, time_ns);
    buffer_printf(out, ",\"args\":{\"%s\":", unit);
}

static void add_sample(struct timeline *timeline, const struct event *event)
{
    const struct trace *trace = timeline->trace;
    uint32_t host = trace->tracks.items[event->track].rank;
    int64_t pid = timeline_host_pid(trace, host);

    if (pid != timeline->named_pid) {
        buffer_add_string(&timeline->text, ",\n");
        add_naming(&timeline->text, "process", pid, 0,
                   path_format("host %s", trace_name(trace, trace->hosts.items[host].name)).text);
        timeline->named_pid = pid;
    }
    start_counter_value(&timeline->text, pid, trace_name(trace, event->name), event->start_ns,
                        field_key(FIELD_VALUE));
    args_add_real(&timeline->text, fields_get(&event->fields, FIELD_VALUE, 0));
    buffer_add_string(&timeline->text, "}}");
}

/* Allocations come in the order of time, so their sum is the memory in use. */
static void add_memory_in_use(struct timeline *timeline, const struct event *event)
{
    const struct trace *trace = timeline->trace;
    const struct track *track = &trace->tracks.items[event->track];
    int64_t bytes = event_bytes(event);

    timeline->allocated_bytes += strcmp(trace_name(trace, event->name), "free") ? bytes : -bytes;
    timeline->allocated_bytes = CLAMP(timeline->allocated_bytes, 0, INT64_C(1) << 60);
    start_counter_value(&timeline->text, TIMELINE_FIRST_PID + track->rank,
                        trace_name(trace, track->name), event->start_ns, "bytes");
    buffer_printf(&timeline->text, "%lld}}", (long long)timeline->allocated_bytes);
}

static bool add_on_lane(struct timeline *timeline, const struct event *event,
                        const struct arrows *arrows)
{
    struct placer *placer = &timeline->placer;

    if (event->track != timeline->track) {
        timeline->track = event->track;
        timeline->allocated_bytes = 0;
        timeline->first_tid += timeline->named_lanes;
        timeline->named_lanes = 0;
    }
    if (!placer_take(placer, timeline->trace, event))
        return false;
    if (!event_is_flow(event)) {
        if (placer->lane == timeline->named_lanes)
            name_lane(timeline, &timeline->trace->tracks.items[event->track],
                      timeline->named_lanes++);
        enter_lane(timeline, event, placer->lane);
        add_slice(timeline, event);
        add_arrows(timeline, event, arrows);
    }
    add_kept_flow_points(timeline);
    if (event->category == CATEGORY_GPU_MEMORY)
        add_memory_in_use(timeline, event);
    return !timeline->place.failed;
}

static bool add_event(struct timeline *timeline, const struct event *event,
                      const struct arrows *arrows)
{
    if (event->shape == SHAPE_COUNTER)
        add_kept_counter(timeline, event);
    else if (event->shape == SHAPE_ARROWS)
        add_arrows(timeline, event, arrows);
    else if (event->category == CATEGORY_SAMPLE)
        add_sample(timeline, event);
    else
        return add_on_lane(timeline, event, arrows);
    return true;
}

static int write_slices(struct timeline *timeline, struct output *output, struct error *err)
{
    struct sorted_record record;
    int rc = sorter_rewind(timeline->sorter, err);

    while (rc == 0 && (rc = sorter_next(timeline->sorter, &record, err)) > 0) {
        struct event event;
        const void *rest = event_unpack(&event, record.data);

        if (!add_event(timeline, &event,
                       rest == (const char *)record.data + record.size_bytes ? NULL : rest))
            return error_no_memory(err);
        rc = timeline->text.size < FLUSH_BYTES ? 0 : output_write(output, &timeline->text, err);
    }
    return rc;
}

static void add_ranks(struct timeline *timeline)
{
    struct buffer name = {0};
    const char *before = "\n";

    for (size_t rank = 0; rank < timeline->trace->ranks.count; rank++) {
        const char *host = trace_host_of(timeline->trace, rank);

        if (timeline->trace->ranks.items[rank].left_out)
            continue;
        name.size = 0;
        buffer_printf(&name, "rank %zu (%s)", rank, host ? host : "unknown");
        buffer_add_string(&timeline->text, before);
        before = ",\n";
        add_naming(&timeline->text, "process", TIMELINE_FIRST_PID + (int64_t)rank, 0,
                   buffer_string(&name));
    }
    buffer_free(&name);
}

static void add_counter(struct buffer *out, int64_t pid, const struct counter *counter)
{
    double previous = -1;

    for (size_t step = 0; step <= counter->steps; step++) {
        double value = step < counter->steps ? round(counter->bytes_per_s[step]) : 0;

        if (value == previous)
            continue;
        previous = value;
        start_counter_value(out, pid, counter->name, (int64_t)step * counter->step_ns, "MB/s");
        buffer_printf(out, "%.6f}}", value / 1e6);
    }
}

static int write_sources(struct timeline *timeline, struct output *output, struct error *err)
{
    const struct trace *trace = timeline->trace;
    int rc = 0;

    for (size_t i = 0; i < trace->sources.count && rc == 0; i++) {
        size_t size;
        const char *text = scratch_get_sized(trace->texts, trace->sources.items[i], &size);

        buffer_add_string(&timeline->text, i ? ",\n" : ",\n\"sources\":[\n");
        buffer_add(&timeline->text, text, size);
        buffer_add_string(&timeline->text, i + 1 < trace->sources.count ? "" : "]");
        rc = output_write(output, &timeline->text, err);
    }
    return rc;
}

int timeline_write(struct timeline *timeline, const char *path, const char *header,
                   const struct counter *counters, size_t counter_count, uint64_t last_arrow,
                   struct error *err)
{
    int64_t counters_pid = TIMELINE_FIRST_PID + (int64_t)timeline->trace->ranks.count;
    struct buffer *out = &timeline->text;
    struct output *output = NULL;
    int rc = flows_pair(timeline->flows, last_arrow,
                        &(struct event_sink){take_flow_point, timeline}, err);

    if (rc == 0)
        rc = flows_bind(timeline->flows, timeline->trace, timeline->sorter, err);
    if (rc == 0)
        rc = output_open(path, &output, err);
    if (rc < 0)
        return rc;
    /* Viewers take a thread whose tid is some pid for that process's main thread. */
    timeline->first_tid = timeline_host_pid(timeline->trace, timeline->trace->hosts.count);
    timeline->track = -1;
    buffer_printf(
        out,
        "{\"displayTimeUnit\":\"ns\",\"baseTimeNanoseconds\":%lld,\n\"clustertrace\":%s,\n"
        "\"traceEvents\":[",
        (long long)timeline->trace->base_unix_ns, header);
    add_ranks(timeline);
    if (counter_count) {
        buffer_add_string(out, ",\n");
        add_naming(out, "process", counters_pid, 0, "bandwidth");
    }
    for (size_t i = 0; i < counter_count && rc == 0; i++) {
        add_counter(out, counters_pid, &counters[i]);
        rc = output_write(output, out, err);
    }
    if (rc == 0)
        rc = write_slices(timeline, output, err);
    buffer_add_string(out, "\n]");
    if (rc == 0)
        rc = write_sources(timeline, output, err);
    if (rc == 0)
        rc = trace_check(timeline->trace, err);
    buffer_add_string(out, "}\n");
    return output_close(output, rc < 0 ? rc : output_write(output, out, err), err);
}
