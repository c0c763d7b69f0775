#include "bench/make_store_pattern.h"

#include <stdlib.h>

#include "base/file.h"
#include "merge/input/input.h"
#include "merge/step.h"

#define SORT_BYTES (64 << 20)

struct reading {
    struct pattern *pattern;
    ARRAY(struct event) slices, steps;
};

static int take(void *context, struct event *event, struct error *err)
{
    struct reading *reading = context;
    bool ok = true;

    if (step_of(&reading->pattern->trace, event) != STEP_NONE)
        ok = ARRAY_PUSH(reading->steps, *event);
    else if (event->shape == SHAPE_SLICE && event->category < CATEGORY_GPU_USER_ANNOTATION)
        ok = ARRAY_PUSH(reading->slices, *event);
    return ok ? 0 : error_no_memory(err);
}

static int compare_starts(const void *left, const void *right)
{
    return COMPARE(((const struct event *)left)->start_ns, ((const struct event *)right)->start_ns);
}

static int compare_ends(const void *left, const void *right)
{
    return COMPARE(((const struct event *)left)->end_ns, ((const struct event *)right)->end_ns);
}

static int compare_times(const void *left, const void *right)
{
    return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

static size_t instant_of(const struct pattern_step *step, int64_t time_ns)
{
    return array_count_up_to(step->instants.items, step->instants.count, sizeof(time_ns), &time_ns,
                             compare_times) -
           1;
}

static bool find_instants(struct pattern_step *step)
{
    for (size_t i = 0; i < step->slices.count; i++) {
        const struct event *event = &step->slices.items[i].event;

        if (!ARRAY_PUSH(step->instants, event->start_ns) ||
            !ARRAY_PUSH(step->instants, event->end_ns))
            return false;
    }
    ARRAY_SORT(step->instants, compare_times);
    for (struct pattern_slice *slice = step->slices.items; slice < ARRAY_END(step->slices);
         slice++) {
        slice->start = instant_of(step, slice->event.start_ns);
        slice->end = instant_of(step, slice->event.end_ns);
    }
    return true;
}

/* The step's own range comes last. */
static bool fill_step(struct pattern_step *step, const struct reading *reading, struct event range,
                      size_t most_slices)
{
    for (const struct event *event = reading->slices.items; event < ARRAY_END(reading->slices);
         event++) {
        if (event->start_ns <= range.start_ns || event->end_ns >= range.end_ns)
            continue;
        if (step->slices.count >= most_slices)
            range.end_ns = event->end_ns;
        else if (!ARRAY_PUSH(step->slices, (struct pattern_slice){.event = *event}))
            return false;
    }
    return ARRAY_PUSH(step->slices, (struct pattern_slice){.event = range}) && find_instants(step);
}

static void find_correlations(struct pattern *pattern, const struct reading *reading)
{
    int64_t least = INT64_MAX, most = 0;

    for (size_t i = 0; i < reading->slices.count; i++) {
        const struct fields *fields = &reading->slices.items[i].fields;

        least = MIN(least, fields_get(fields, FIELD_CORRELATION, INT64_MAX));
        most = MAX(most, fields_get(fields, FIELD_CORRELATION, 0));
    }
    pattern->least_correlation = MIN(least, most);
    pattern->correlations = most - pattern->least_correlation + 1;
}

static bool split(struct pattern *pattern, struct reading *reading, size_t most_slices)
{
    ARRAY_SORT(reading->slices, compare_ends);
    ARRAY_SORT(reading->steps, compare_starts);
    find_correlations(pattern, reading);
    for (size_t i = 0; i < reading->steps.count; i++) {
        if (!ARRAY_PUSH(pattern->steps, (struct pattern_step){0}) ||
            !fill_step(&pattern->steps.items[i], reading, reading->steps.items[i], most_slices))
            return false;
    }
    return true;
}

int pattern_read(struct pattern *pattern, char *path, size_t most_slices, struct error *err)
{
    struct input_request request = {&path, 1, .attempt = UNKNOWN};
    struct sort_budget budget = {SORT_BYTES, path_temporary_directory()};
    struct reading reading = {.pattern = pattern};
    struct input *input = NULL;
    int rc = input_open(&request, &budget, &pattern->trace, &input, err);

    if (rc == 0)
        rc = input_read(input, &(struct event_sink){take, &reading}, err);
    input_close(input);
    if (rc == 0 && !reading.steps.count)
        rc = error_set(err, -EINVAL, "%s has no steps to repeat; name a trace that has", path);
    if (rc == 0 && !split(pattern, &reading, most_slices))
        rc = error_no_memory(err);
    free(reading.slices.items);
    free(reading.steps.items);
    return rc;
}

void pattern_free(struct pattern *pattern)
{
    for (size_t i = 0; i < pattern->steps.count; i++) {
        free(pattern->steps.items[i].slices.items);
        free(pattern->steps.items[i].instants.items);
    }
    free(pattern->steps.items);
    trace_free(&pattern->trace);
}
