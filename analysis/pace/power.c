#include "analysis/pace/power.h"

#include <math.h>

#include "base/text.h"

enum measure {
    MEASURE_IDENTITY,
    MEASURE_ENERGY,
    MEASURE_POWER,
    MEASURE_CLOCK,
    MEASURE_THROTTLED,
    MEASURE_COUNT,
};

static const char *const measure_names[] = {" is ", " energy (J)", " power (W)", " SM clock (MHz)",
                                            " throttled by "};

struct power_sample {
    uint32_t host, gpu, name;
    enum measure measure;
    int64_t time_ns;
    double value;
};

/* The samples of one name, in the order of time. */
struct series {
    const struct power_sample *items;
    size_t count;
};

/* A copy names its GPU by the UUID, which is the same to CUDA and to NVML. */
static void note_device(struct model *model, const struct event *event)
{
    const struct trace *trace = &model->report->trace;
    struct rank_model *rank = &model->ranks[trace_rank_of(trace, event)];
    uint32_t src = (uint32_t)fields_get(&event->fields, FIELD_SRC_DEVICE, 0);
    uint32_t dst = (uint32_t)fields_get(&event->fields, FIELD_DST_DEVICE, 0);

    if (event->category == CATEGORY_KERNEL)
        rank->device = MAX(rank->device, fields_get(&event->fields, FIELD_DEVICE, -1));
    else if (!strcmp(trace_name(trace, src), DEVICE_HOST) &&
             strcmp(trace_name(trace, dst), trace_name(trace, rank->device_uuid)) > 0)
        rank->device_uuid = dst;
}

bool power_add(struct power_samples *samples, struct model *model, const struct event *event)
{
    const struct trace *trace = &model->report->trace;

    if (event_is_on_gpu(event))
        note_device(model, event);
    if (event->category != CATEGORY_SAMPLE)
        return true;
    const char *rest = text_after(trace_name(trace, event->name), "GPU ");
    int64_t gpu = rest ? text_take_number(&rest) : -1;
    struct power_sample sample = {trace_rank_of(trace, event), (uint32_t)gpu, event->name,
                                  .time_ns = event->start_ns};
    int64_t bits = fields_get(&event->fields, FIELD_VALUE, 0);

    memcpy(&sample.value, &bits, sizeof(bits));
    for (; gpu >= 0 && isfinite(sample.value) && sample.measure < MEASURE_COUNT; sample.measure++) {
        if (text_after(rest, measure_names[sample.measure]))
            return ARRAY_PUSH(*samples, sample);
    }
    return true;
}

static int compare_times(const void *left, const void *right)
{
    return COMPARE(((const struct power_sample *)left)->time_ns,
                   ((const struct power_sample *)right)->time_ns);
}

static int compare_samples(const void *left, const void *right)
{
    const struct power_sample *a = left, *b = right;

    if (a->host != b->host || a->gpu != b->gpu)
        return a->host != b->host ? COMPARE(a->host, b->host) : COMPARE(a->gpu, b->gpu);
    if (a->measure != b->measure || a->name != b->name)
        return a->measure != b->measure ? COMPARE(a->measure, b->measure)
                                        : COMPARE(a->name, b->name);
    return compare_times(a, b);
}

static size_t count_until(struct series series, int64_t time_ns)
{
    return array_count_up_to(series.items, series.count, sizeof(*series.items),
                             &(struct power_sample){.time_ns = time_ns}, compare_times);
}

/* A value holds until the next one. */
static double area_of(struct series series, int64_t from_ns, int64_t to_ns)
{
    double area = 0;

    for (size_t i = MAX(count_until(series, from_ns), 1) - 1;
         i < series.count && series.items[i].time_ns < to_ns; i++) {
        int64_t until_ns = i + 1 < series.count ? MIN(series.items[i + 1].time_ns, to_ns) : to_ns;
        area += series.items[i].value * (double)(until_ns - MAX(series.items[i].time_ns, from_ns));
    }
    return area;
}

/* NAN outside the samples. */
static double level_at(struct series series, int64_t time_ns)
{
    size_t before = count_until(series, time_ns);

    if (!before || before == series.count)
        return NAN;
    const struct power_sample *a = &series.items[before - 1], *b = a + 1;

    return a->value + (b->value - a->value) * (double)(time_ns - a->time_ns) /
                          (double)(b->time_ns - a->time_ns);
}

/* A step that one GPU's samples do not cover becomes infinite, and in the end unknown. */
static void add_energy(struct model *model, struct series energy, struct series power)
{
    for (struct job_step *step = model->steps.items; step < ARRAY_END(model->steps); step++) {
        int64_t end_ns = step->start_ns + step->duration_ns;
        double joules = level_at(energy, end_ns) - level_at(energy, step->start_ns);

        if (isnan(joules) && count_until(power, step->start_ns))
            joules = area_of(power, step->start_ns, end_ns) / 1e9;
        step->energy_j =
            (isnan(step->energy_j) ? 0 : step->energy_j) + (isnan(joules) ? INFINITY : joules);
    }
}

static bool uses(const struct model *model, size_t number, struct series identity,
                 const struct power_sample *any)
{
    const struct trace *trace = &model->report->trace;
    const struct rank_model *rank = &model->ranks[number];

    if (trace->ranks.items[number].host != (int)any->host || !rank->active)
        return false;
    if (identity.count && rank->device_uuid)
        return text_ends_with(trace_name(trace, identity.items->name),
                              trace_name(trace, rank->device_uuid));
    return rank->device == any->gpu;
}

static void add_throttling(struct model *model, struct rank_model *rank, struct series throttled,
                           struct series clock)
{
    int64_t from_ns =
        MAX(rank->steps.items[0].start_ns, model->steps.items[model->first_steady].start_ns);
    int64_t to_ns = rank->steps.items[rank->steps.count - 1].end_ns;
    double throttled_ns = 0, cycles = 0, best = 0;

    for (size_t i = 0; i < clock.count; i++)
        best = fmax(best, clock.items[i].value);
    for (size_t i = 0; i < throttled.count; i++) {
        int64_t start_ns = MAX(throttled.items[i].time_ns, from_ns);
        int64_t end_ns =
            i + 1 < throttled.count ? MIN(throttled.items[i + 1].time_ns, to_ns) : to_ns;

        if (throttled.items[i].value > 0 && end_ns > start_ns) {
            throttled_ns += (double)(end_ns - start_ns);
            cycles += area_of(clock, start_ns, end_ns);
        }
    }
    if (throttled_ns <= (double)rank->throttled_ns)
        return;
    rank->throttled_ns = llround(throttled_ns);
    rank->throttled_by = throttled.items->name;
    rank->lost_speed = best > 0 ? CLAMP(1 - cycles / throttled_ns / best, 0, 1) : 0;
}

/* The first series of a GPU's samples, which it takes off them. */
static struct series take_series(struct series *rest)
{
    struct series series = {rest->items, 1};

    while (series.count < rest->count && rest->items[series.count].name == series.items->name)
        series.count++;
    *rest = (struct series){rest->items + series.count, rest->count - series.count};
    return series;
}

static void apply_gpu(struct model *model, struct series rest)
{
    struct series found[MEASURE_COUNT] = {{0}};

    while (rest.count) {
        struct series series = take_series(&rest);

        found[series.items->measure] = series;
        for (size_t i = 0; i < model->rank_count && series.items->measure == MEASURE_THROTTLED;
             i++) {
            if (uses(model, i, found[MEASURE_IDENTITY], series.items))
                add_throttling(model, &model->ranks[i], series, found[MEASURE_CLOCK]);
        }
    }
    if (found[MEASURE_ENERGY].count || found[MEASURE_POWER].count)
        add_energy(model, found[MEASURE_ENERGY], found[MEASURE_POWER]);
}

void power_apply(struct power_samples *samples, struct model *model)
{
    const struct power_sample *all = samples->items;

    ARRAY_SORT(*samples, compare_samples);
    for (size_t first = 0, end = 0; first < samples->count; first = end) {
        while (end < samples->count && all[end].host == all[first].host &&
               all[end].gpu == all[first].gpu)
            end++;
        apply_gpu(model, (struct series){all + first, end - first});
    }
    for (struct job_step *step = model->steps.items; step < ARRAY_END(model->steps); step++)
        step->energy_j = isfinite(step->energy_j) ? step->energy_j : NAN;
}
