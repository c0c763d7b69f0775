#include "merge/write/timeline.h"

#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"
#include "merge/write/lanes.h"
#include "merge/write/output.h"

#define FLUSH_BYTES (256 << 10)

struct timeline {
    const struct trace *trace;
    struct sorter *sorter;
    struct buffer text;

    /* Of the track being written. Its lanes have successive tids. */
    int64_t track;
    struct lanes lanes;
    int64_t first_tid;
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

    if (timeline && (timeline->sorter = sorter_create(budget, percent))) {
        timeline->trace = trace;
        return timeline;
    }
    free(timeline);
    return NULL;
}

void timeline_destroy(struct timeline *timeline)
{
    if (!timeline)
        return;
    sorter_destroy(timeline->sorter);
    buffer_free(&timeline->text);
    buffer_free(&timeline->place);
    lanes_free(&timeline->lanes);
    free(timeline);
}

int timeline_add(struct timeline *timeline, const struct event *event, const struct arrows *arrows,
                 struct error *err)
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

static void add_microseconds(struct buffer *out, int64_t ns)
{
    int rest = (int)(ns % 1000);
    const char decimals[] = {'.', (char)('0' + rest / 100), (char)('0' + rest / 10 % 10),
                             (char)('0' + rest % 10)};

    buffer_add_int(out, ns / 1000);
    buffer_add(out, decimals, sizeof(decimals));
}

static void add_id(struct buffer *out, uint64_t id)
{
    char text[18] = {[0] = '"', [17] = '"'};

    for (int i = 16; i > 0; i--, id >>= 4)
        text[i] = "0123456789abcdef"[id & 15];
    buffer_add(out, text, sizeof(text));
}

static void add_real(struct buffer *out, int64_t bits)
{
    double value;

    memcpy(&value, &bits, sizeof(value));
    buffer_printf(out, isfinite(value) ? "%.17g" : "\"%g\"", value);
}

static void add_triple(struct buffer *out, uint64_t triple)
{
    buffer_add_char(out, '[');
    buffer_add_int(out, (int64_t)(triple & 0xffffffff));
    buffer_add_char(out, ',');
    buffer_add_int(out, (int64_t)(triple >> 32 & 0xffff));
    buffer_add_char(out, ',');
    buffer_add_int(out, (int64_t)(triple >> 48));
    buffer_add_char(out, ']');
}

static void add_value(struct timeline *timeline, enum field_type type, int64_t value)
{
    struct buffer *out = &timeline->text;

    switch (type) {
    case TYPE_INT:
        buffer_add_int(out, value);
        break;
    case TYPE_FLAG:
        buffer_add_string(out, "true");
        break;
    case TYPE_ID:
        add_id(out, (uint64_t)value);
        break;
    case TYPE_NAME:
        text_add_json(out, trace_name(timeline->trace, (uint64_t)value));
        break;
    case TYPE_REAL:
        add_real(out, value);
        break;
    case TYPE_TRIPLE:
        add_triple(out, (uint64_t)value);
        break;
    case TYPE_OP:
        text_add_json(out, op_name(value));
        break;
    }
}

static void add_args(struct timeline *timeline, const struct fields *fields)
{
    struct buffer *out = &timeline->text;
    char before = '{';

    if (!fields->present)
        return;
    buffer_add_string(out, ",\"args\":");
    FIELDS_EACH (field, fields->present) {
        buffer_add(out, (const char[]){before, '"'}, 2);
        buffer_add_string(out, field_key(field));
        buffer_add_string(out, "\":");
        add_value(timeline, field_type(field), fields->value[field]);
        before = ',';
    }
    buffer_add_char(out, '}');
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
                               ? "\"cat\":\"ac2g\",\"name\":\"launch\",\"id\":"
                               : "\"cat\":\"flow\",\"name\":\"transfer\",\"id\":");
    buffer_add_int(out, (int64_t)id);
    add_place(timeline, time_ns);
    buffer_add_char(out, '}');
}

static void add_slice(struct timeline *timeline, const struct event *event,
                      const struct arrows *arrows)
{
    struct buffer *out = &timeline->text;

    buffer_add_string(out, event->shape == SHAPE_MARK ? ",\n{\"ph\":\"i\",\"s\":\"t\",\"cat\":\""
                                                      : ",\n{\"ph\":\"X\",\"cat\":\"");
    buffer_add_string(out, category_name(event->category));
    buffer_add_string(out, "\",\"name\":");
    text_add_json(out, trace_name(timeline->trace, event->name));
    add_place(timeline, event->start_ns);
    if (event->shape != SHAPE_MARK) {
        buffer_add_string(out, ",\"dur\":");
        add_microseconds(out, event->end_ns - event->start_ns);
    }
    add_args(timeline, &event->fields);
    buffer_add_char(out, '}');

    /* After the slice, or Perfetto would bind them to the one around it. */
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

static bool choose_lane(struct timeline *timeline, const struct event *event)
{
    const struct track *track = &timeline->trace->tracks.items[event->track];

    if (event->track != timeline->track) {
        timeline->track = event->track;
        timeline->allocated_bytes = 0;
        timeline->first_tid += (int64_t)timeline->lanes.used;
        lanes_reset(&timeline->lanes, track->kind == TRACK_THREAD);
    }
    size_t named = timeline->lanes.used;
    int64_t lane = lanes_place(&timeline->lanes, event->start_ns, event->end_ns);

    if (lane == (int64_t)named)
        name_lane(timeline, track, lane);
    if (timeline->first_tid + lane != timeline->place_tid) {
        timeline->place_tid = timeline->first_tid + lane;
        timeline->place.size = 0;
        buffer_add_string(&timeline->place, ",\"pid\":");
        buffer_add_int(&timeline->place, TIMELINE_FIRST_PID + track->rank);
        buffer_add_string(&timeline->place, ",\"tid\":");
        buffer_add_int(&timeline->place, timeline->place_tid);
        buffer_add_string(&timeline->place, ",\"ts\":");
    }
    return lane >= 0 && !timeline->place.failed;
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
    add_real(&timeline->text, fields_get(&event->fields, FIELD_VALUE, 0));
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

static bool add_event(struct timeline *timeline, const struct event *event,
                      const struct arrows *arrows)
{
    if (event->category == CATEGORY_SAMPLE) {
        add_sample(timeline, event);
        return true;
    }
    if (!choose_lane(timeline, event))
        return false;
    add_slice(timeline, event, arrows);
    if (event->category == CATEGORY_GPU_MEMORY)
        add_memory_in_use(timeline, event);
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

    for (size_t rank = 0; rank < timeline->trace->ranks.count; rank++) {
        const char *host = trace_host_of(timeline->trace, rank);

        name.size = 0;
        buffer_printf(&name, "rank %zu (%s)", rank, host ? host : "unknown");
        buffer_add_string(&timeline->text, rank ? ",\n" : "\n");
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

int timeline_write(struct timeline *timeline, const char *path, const char *header,
                   const struct counter *counters, size_t counter_count, struct error *err)
{
    int64_t counters_pid = TIMELINE_FIRST_PID + (int64_t)timeline->trace->ranks.count;
    struct buffer *out = &timeline->text;
    struct output *output = NULL;
    int rc = output_open(path, &output, err);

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
    buffer_add_string(out, "\n]}\n");
    return output_close(output, rc < 0 ? rc : output_write(output, out, err), err);
}
