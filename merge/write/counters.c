#include "merge/write/counters.h"

#include <math.h>

void counters_start_track(struct counter_state *counters)
{
    map_clear(&counters->next_times);
    counters->allocated_bytes = 0;
}

/* Whether the size limit drops this value, because it is too close to the previous one or its rank
 * is left empty. */
static bool thins(struct counter_state *counters, uint32_t rank, uint32_t name, int64_t time_ns)
{
    const struct size_limit *limit = counters->canvas->pass->limit;
    int64_t span_ns = limit ? size_limit_span_ns(limit, rank) : 0;
    struct map_slot *next = span_ns ? map_insert(&counters->next_times, name) : NULL;

    if (!next)
        return false;
    if (time_ns < (int64_t)next->number ||
        (rank != SIZE_LIMIT_NO_RANK && size_limit_empties(limit, rank)))
        return true;
    next->number = (uint64_t)(time_ns + span_ns);
    return false;
}

void counters_draw_kept(struct counter_state *counters, const struct event *event)
{
    const struct trace *trace = counters->canvas->trace;
    uint32_t rank = trace_rank_of(trace, event);
    struct counter_value value = {TIMELINE_FIRST_PID + rank, event->start_ns,
                                  trace_name(trace, event->name), .kept = event};

    if (thins(counters, rank, event->name, event->start_ns))
        return;
    DRAW(counters->canvas, counter, &value)
}

void counters_draw_sample(struct counter_state *counters, const struct event *event)
{
    const struct trace *trace = counters->canvas->trace;
    uint32_t host = trace->tracks.items[event->track].rank;
    int64_t bits = fields_get(&event->fields, FIELD_VALUE, 0);
    struct counter_value value = {timeline_host_pid(trace, host), event->start_ns,
                                  trace_name(trace, event->name), .unit = field_key(FIELD_VALUE)};

    if (thins(counters, SIZE_LIMIT_NO_RANK, event->name, event->start_ns))
        return;
    if (value.pid != counters->named_pid) {
        struct path name = path_format("host %s", trace_name(trace, trace->hosts.items[host].name));

        DRAW(counters->canvas, process, value.pid, name.text)
        counters->named_pid = value.pid;
    }
    memcpy(&value.value, &bits, sizeof(bits));
    DRAW(counters->canvas, counter, &value)
}

void counters_draw_memory(struct counter_state *counters, const struct event *event)
{
    const struct trace *trace = counters->canvas->trace;
    const struct track *track = &trace->tracks.items[event->track];
    int64_t bytes = event_bytes(event);

    counters->allocated_bytes += strcmp(trace_name(trace, event->name), "free") ? bytes : -bytes;
    counters->allocated_bytes = CLAMP(counters->allocated_bytes, 0, INT64_C(1) << 60);
    struct counter_value value = {TIMELINE_FIRST_PID + track->rank, event->start_ns,
                                  trace_name(trace, track->name), .unit = "bytes",
                                  .value = (double)counters->allocated_bytes};

    if (thins(counters, track->rank, track->name, event->start_ns))
        return;
    DRAW(counters->canvas, counter, &value)
}

/* Returns the mean over `count` steps. Steps past the counter's end count as 0. */
static double mean_rate(const struct rate_counter *counter, size_t first, size_t count)
{
    double sum = 0;

    for (size_t step = first; step < MIN(first + count, counter->steps); step++)
        sum += counter->bytes_per_s[step];
    return round(sum / (double)count);
}

static void draw_rate(struct counter_state *counters, int64_t pid,
                      const struct rate_counter *counter)
{
    struct counter_value value = {pid, .name = counter->name, .unit = "MB/s", .decimals = 6};
    const struct size_limit *limit = counters->canvas->pass->limit;
    int64_t span_ns = limit ? size_limit_span_ns(limit, SIZE_LIMIT_NO_RANK) : 0;
    size_t stride = (size_t)MAX(span_ns / MAX(counter->step_ns, 1), 1);
    double previous = -1;

    for (size_t step = 0; step < counter->steps + stride; step += stride) {
        double bytes_per_s = mean_rate(counter, step, stride);

        if (bytes_per_s == previous)
            continue;
        previous = bytes_per_s;
        value.time_ns = (int64_t)step * counter->step_ns;
        value.value = bytes_per_s / 1e6;
        DRAW(counters->canvas, counter, &value)
    }
}

void counters_draw_rates(struct counter_state *counters, const struct rate_counter *rates,
                         size_t count)
{
    int64_t pid = TIMELINE_FIRST_PID + (int64_t)counters->canvas->trace->ranks.count;

    if (!count)
        return;
    DRAW(counters->canvas, process, pid, "bandwidth")
    for (size_t i = 0; i < count; i++)
        draw_rate(counters, pid, &rates[i]);
}
