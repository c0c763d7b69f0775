#include "analysis/steps/power.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"

enum power_measure {
    MEASURE_IDENTITY,
    MEASURE_ENERGY,
    MEASURE_POWER,
    MEASURE_CLOCK,
    MEASURE_THROTTLED,
    MEASURE_COUNT,
};

/* What follows "GPU 3" in the name of each measure's samples. The identity is "GPU 3 is UUID". */
static const char *const measure_names[] = {" is ", " energy (J)", " power (W)", " SM clock (MHz)",
                                            " throttled by "};

/* Several series are read side by side, so this many places in the samples should stay in
 * memory. */
#define SAMPLES_IN_TURN 16

struct power_sample {
    int64_t time_ns;
    double value;
};

/* The samples of one name, in order of time: a range of `samples`. */
struct power_series {
    struct paged_array *samples;
    size_t first, count;
    size_t passed; /* the last result of count_until(), where the next search starts */
    uint32_t name;
};

/* The GPU whose samples are being read. Its series arrive in the order of enum power_measure, so
 * its identity and clock are known before its throttling. */
struct power_gpu {
    struct step_model *model;
    /* Each host's active ranks as a linked list, by host and by rank. Entries are a rank plus 1. */
    const size_t *first_rank, *next_rank;
    uint32_t host, number;
    struct power_series series[MEASURE_COUNT];
};

/* Learns which GPU a rank uses. A kernel gives only CUDA's ordinal, which may differ from NVML's. A
 * copy from the host gives the UUID, on which the two agree. */
static void note_device(struct step_model *model, const struct event *event)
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

int power_add(struct step_model *model, const struct event *event, struct error *err)
{
    const struct trace *trace = &model->report->trace;

    if (event_is_on_gpu(event))
        note_device(model, event);
    if (event->category != CATEGORY_SAMPLE)
        return 0;
    const char *rest = text_after(trace_name(trace, event->name), "GPU ");
    int64_t gpu = rest ? text_take_number(&rest) : -1;
    struct power_sample sample = {.time_ns = event->start_ns};
    int64_t bits = fields_get(&event->fields, FIELD_VALUE, 0);

    memcpy(&sample.value, &bits, sizeof(bits));
    for (uint64_t measure = 0; gpu >= 0 && isfinite(sample.value) && measure < MEASURE_COUNT;
         measure++) {
        struct sort_key key = {{(uint64_t)trace_rank_of(trace, event) << 32 | (uint32_t)gpu,
                                measure << 32 | event->name, (uint64_t)event->start_ns}};

        if (!text_after(rest, measure_names[measure]))
            continue;
        model->has_samples = true;
        return sorter_add(model->samples, key, &sample, sizeof(sample), err);
    }
    return 0;
}

static struct power_sample sample_at(const struct power_series *series, size_t index)
{
    return *(const struct power_sample *)paged_array_get(series->samples, series->first + index);
}

static int compare_times(const void *left, const void *right)
{
    return COMPARE(((const struct power_sample *)left)->time_ns, *(const int64_t *)right);
}

static size_t count_until(struct power_series *series, int64_t time_ns)
{
    series->passed = paged_array_count_up_to(series->samples, series->first, series->count,
                                             series->passed, &time_ns, compare_times);
    return series->passed;
}

/* Returns until when a sample's value holds: the next sample, but no later than to_ns. */
static int64_t end_of(const struct power_series *series, size_t index, int64_t to_ns)
{
    int64_t next_ns = index + 1 < series->count ? sample_at(series, index + 1).time_ns : to_ns;

    return MIN(next_ns, to_ns);
}

/* Integrates a series over time, with each value holding until the next. */
static double area_of(struct power_series *series, int64_t from_ns, int64_t to_ns)
{
    size_t before = count_until(series, from_ns);
    double area = 0;

    for (size_t i = MAX(before, 1) - 1; i < series->count; i++) {
        struct power_sample sample = sample_at(series, i);

        if (sample.time_ns >= to_ns)
            break;
        area += sample.value * (double)(end_of(series, i, to_ns) - MAX(sample.time_ns, from_ns));
    }
    return area;
}

/* Interpolates linearly between samples. Returns NAN outside them. */
static double level_at(struct power_series *series, int64_t time_ns)
{
    size_t before = count_until(series, time_ns);

    if (!before || before == series->count)
        return NAN;
    struct power_sample a = sample_at(series, before - 1), b = sample_at(series, before);

    return a.value +
           (b.value - a.value) * (double)(time_ns - a.time_ns) / (double)(b.time_ns - a.time_ns);
}

/* Adds a GPU's energy to each step, from its energy counter or else from its power. A step that the
 * samples do not cover becomes infinite, which power_apply() turns into unknown. */
static void add_energy(struct power_gpu *gpu)
{
    struct power_series *energy = &gpu->series[MEASURE_ENERGY],
                        *power = &gpu->series[MEASURE_POWER];

    for (size_t i = 0; i < gpu->model->steps->count && (energy->count || power->count); i++) {
        struct job_step *step = paged_array_change(gpu->model->steps, i);
        int64_t end_ns = step->start_ns + step->duration_ns;
        double joules = level_at(energy, end_ns) - level_at(energy, step->start_ns);

        if (isnan(joules) && count_until(power, step->start_ns))
            joules = area_of(power, step->start_ns, end_ns) / 1e9;
        double so_far = isnan(step->energy_j) ? 0 : step->energy_j;

        step->energy_j = isnan(joules) ? INFINITY : so_far + joules;
    }
}

/* Whether a rank on the GPU's host uses that GPU. */
static bool is_used_by(const struct power_gpu *gpu, const struct rank_model *rank)
{
    const struct trace *trace = &gpu->model->report->trace;
    const struct power_series *identity = &gpu->series[MEASURE_IDENTITY];

    if (identity->count && rank->device_uuid)
        return text_ends_with(trace_name(trace, identity->name),
                              trace_name(trace, rank->device_uuid));
    return rank->device == gpu->number;
}

/* Measures the current reason for throttling over the rank's steady steps, and keeps it if it
 * lasted longer than any other reason so far. */
static void add_throttling(struct power_gpu *gpu, struct rank_model *rank)
{
    struct power_series *throttled = &gpu->series[MEASURE_THROTTLED];
    struct power_series *clock = &gpu->series[MEASURE_CLOCK];
    int64_t first_ns = model_rank_step(gpu->model, rank, 0).start_ns;
    int64_t steady_ns = model_step(gpu->model, gpu->model->first_steady).start_ns;
    int64_t from_ns = MAX(first_ns, steady_ns);
    int64_t to_ns = model_rank_step(gpu->model, rank, rank->steps.count - 1).end_ns;
    double throttled_ns = 0, cycles = 0, best = 0;

    for (size_t i = 0; i < clock->count; i++)
        best = fmax(best, sample_at(clock, i).value);
    for (size_t i = 0; i < throttled->count; i++) {
        struct power_sample sample = sample_at(throttled, i);
        int64_t start_ns = MAX(sample.time_ns, from_ns), end_ns = end_of(throttled, i, to_ns);

        if (sample.value > 0 && end_ns > start_ns) {
            throttled_ns += (double)(end_ns - start_ns);
            cycles += area_of(clock, start_ns, end_ns);
        }
    }
    if (throttled_ns <= (double)rank->throttled_ns)
        return;
    rank->throttled_ns = llround(throttled_ns);
    rank->throttled_by = throttled->name;
    rank->lost_speed = best > 0 ? CLAMP(1 - cycles / throttled_ns / best, 0, 1) : 0;
}

/* Reads the series that begins with `record`, and applies it to the GPU's ranks if it is one of
 * throttling. Leaves `record` at the first sample of the next series, and returns as sorter_next()
 * does. */
static int take_series(struct power_gpu *gpu, struct paged_array *samples,
                       struct sorted_record *record, struct error *err)
{
    struct sort_key key = record->key;
    struct power_series series = {samples, samples->count, .name = (uint32_t)key.part[1]};
    int rc = 1;

    for (; rc > 0 && record->key.part[0] == key.part[0] && record->key.part[1] == key.part[1];
         rc = sorter_next(gpu->model->samples, record, err))
        PAGED_ARRAY_PUSH(samples, struct power_sample, *(const struct power_sample *)record->data);
    series.count = samples->count - series.first;
    gpu->series[key.part[1] >> 32] = series;
    if (key.part[1] >> 32 != MEASURE_THROTTLED ||
        gpu->host >= gpu->model->report->trace.hosts.count)
        return rc;
    for (size_t at = gpu->first_rank[gpu->host]; at; at = gpu->next_rank[at - 1]) {
        if (is_used_by(gpu, &gpu->model->ranks[at - 1]))
            add_throttling(gpu, &gpu->model->ranks[at - 1]);
    }
    return rc;
}

/* Reads one GPU after another, so that `samples` holds only one GPU's at a time. */
static int take_gpus(struct power_gpu blank, struct paged_array *samples, struct error *err)
{
    struct sorted_record record;
    int rc = sorter_rewind(blank.model->samples, err);

    if (rc >= 0)
        rc = sorter_next(blank.model->samples, &record, err);
    for (; rc > 0; samples->count = 0) {
        uint64_t id = record.key.part[0];
        struct power_gpu gpu = blank;

        gpu.host = (uint32_t)(id >> 32);
        gpu.number = (uint32_t)id;
        while (rc > 0 && record.key.part[0] == id)
            rc = take_series(&gpu, samples, &record, err);
        add_energy(&gpu);
    }
    return rc;
}

static void list_active_ranks(const struct step_model *model, size_t *first_rank, size_t *next_rank)
{
    for (size_t i = 0; i < model->rank_count; i++) {
        int host = model->report->trace.ranks.items[i].host;

        if (host >= 0 && model->ranks[i].active) {
            next_rank[i] = first_rank[host];
            first_rank[host] = i + 1;
        }
    }
}

int power_apply(struct step_model *model, struct error *err)
{
    size_t hosts = model->report->trace.hosts.count;
    size_t *lists = calloc(hosts + model->rank_count + 1, sizeof(*lists));
    struct paged_array *of_gpu = paged_array_create(&model->pager, MODEL_SMALL_PERCENT,
                                                    sizeof(struct power_sample), SAMPLES_IN_TURN);
    int rc = lists && of_gpu ? 0 : error_no_memory(err);

    if (rc == 0) {
        struct power_gpu blank = {model, .first_rank = lists, .next_rank = lists + hosts};

        list_active_ranks(model, lists, lists + hosts);
        rc = take_gpus(blank, of_gpu, err);
    }
    for (size_t i = 0; i < model->steps->count && model->has_samples; i++) {
        struct job_step *step = paged_array_change(model->steps, i);

        step->energy_j = isfinite(step->energy_j) ? step->energy_j : NAN;
    }
    paged_array_destroy(of_gpu);
    free(lists);
    return rc;
}
