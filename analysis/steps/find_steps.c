/* Turns ranges into each rank's steps, joins the steps of one number into a step of the job, and
 * computes the means. It also marks warm-up steps and outliers. */
#include <math.h>
#include <stdlib.h>

#include "analysis/steps/model.h"
#include "merge/step.h"

/* A step is unusually long if it exceeds the median by a fifth, and by five times the median
 * deviation. That takes at least three steps to judge. */
#define STANDS_OUT_DIVISOR 5
#define STANDS_OUT_DEVIATIONS 5
#define STANDS_OUT_AMONG 3

/* The first step is also compared with this many after it. */
#define STEPS_AFTER_START 5

/* Sums over the ranks of one of the job's steps. */
struct step_sums {
    double ranks, start_ns, parts[PARTS_OF_STEP];
};

static struct rank_step *change_step(const struct step_model *model, const struct rank_model *rank,
                                     size_t index)
{
    return paged_array_change(model->rank_steps, rank->steps.first + index);
}

/* Makes a range a step, unless it lies within the previous one, or is unnumbered on a rank that has
 * numbered ranges. Forward passes are steps only on a rank that has no others. Ranges come by rank
 * and start, the longest first. */
static void take_range(struct step_model *model, const struct sorted_record *record)
{
    struct rank_model *rank = &model->ranks[record->key.part[0]];
    const struct step_range *range = record->data;
    struct rank_step step = {.number = range->number,
                             .batch = range->batch,
                             .start_ns = (int64_t)record->key.part[1],
                             .end_ns = (int64_t)~record->key.part[2]};

    if ((rank->has_numbered_steps && step.number < 0) || step.end_ns <= step.start_ns ||
        (rank->has_training_steps && range->is_forward_only))
        return;
    if (rank->steps.count) {
        struct rank_step *last = change_step(model, rank, rank->steps.count - 1);

        if (step.start_ns == last->start_ns && step.end_ns == last->end_ns)
            last->number = MIN(last->number, step.number);
        if (step.end_ns <= last->end_ns)
            return;
    } else {
        rank->steps.first = model->rank_steps->count;
    }
    PAGED_ARRAY_PUSH(model->rank_steps, struct rank_step, step);
    rank->steps.count++;
}

static bool numbers_rise(const struct step_model *model, const struct rank_model *rank)
{
    for (size_t i = 1; i < rank->steps.count; i++) {
        if (model_rank_step(model, rank, i).number <= model_rank_step(model, rank, i - 1).number)
            return false;
    }
    return rank->has_numbered_steps || !rank->has_training_steps;
}

/* Extends each step to the start of the next, unless step numbers are missing between them. Steps
 * are numbered afresh if their own numbers do not rise. */
static void join_steps(const struct step_model *model, const struct rank_model *rank)
{
    bool keeps_numbers = numbers_rise(model, rank);

    for (size_t i = 0; i < rank->steps.count; i++) {
        if (!keeps_numbers)
            change_step(model, rank, i)->number = (int64_t)i;
        if (!i)
            continue;
        struct rank_step step = model_rank_step(model, rank, i);
        struct rank_step *before = change_step(model, rank, i - 1);

        if (step.number == before->number + 1 || step.start_ns < before->end_ns)
            before->end_ns = step.start_ns;
    }
}

/* Turns the ranges into steps, and leaves an empty sorter for the next source of ranges. */
static int ranges_to_steps(struct step_model *model, struct error *err)
{
    struct sorted_record record;
    int rc = sorter_rewind(model->ranges, err);

    while (rc >= 0 && (rc = sorter_next(model->ranges, &record, err)) > 0)
        take_range(model, &record);
    for (struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count; rank++) {
        join_steps(model, rank);
        rank->has_numbered_steps = false;
    }
    sorter_destroy(model->ranges);
    model->ranges = sorter_create(model->pager.budget, MODEL_SMALL_PERCENT);
    return rc < 0 || model->ranges ? rc : error_no_memory(err);
}

/* Adds a step to the job for each number that any rank has, and links the ranks' steps to it. */
static int list_job_steps(struct step_model *model, struct sorter *sorter, struct error *err)
{
    struct sorted_record record;
    int64_t last = -1;
    int rc = 0;

    for (size_t i = 0; i < model->rank_steps->count && rc == 0; i++) {
        const struct rank_step *step = paged_array_get(model->rank_steps, i);

        rc = sorter_add(sorter, (struct sort_key){{(uint64_t)step->number, i}}, "", 0, err);
    }
    if (rc == 0)
        rc = sorter_rewind(sorter, err);
    while (rc >= 0 && (rc = sorter_next(sorter, &record, err)) > 0) {
        struct job_step step = {
            .number = (int64_t)record.key.part[0], .critical_rank = UNKNOWN, .energy_j = NAN};

        if (step.number != last)
            PAGED_ARRAY_PUSH(model->steps, struct job_step, step);
        last = step.number;
        ((struct rank_step *)paged_array_change(model->rank_steps, record.key.part[1]))->step =
            model->steps->count - 1;
    }
    return rc;
}

static int take_whole_trace(struct step_model *model, struct error *err)
{
    int rc = 0;

    for (uint32_t i = 0; i < model->rank_count && rc == 0; i++)
        rc = model_add_range(model, i, STEP_UNNUMBERED, model->ranks[i].first_ns,
                             model->ranks[i].last_ns, err);
    return rc;
}

int steps_read_ranges(struct step_model *model, struct error *err)
{
    if (model->step_source)
        return 0;
    model->step_source = "ranges";
    return ranges_to_steps(model, err);
}

int steps_find(struct step_model *model, struct error *err)
{
    static const struct {
        const char *name;
        int (*add_ranges)(struct step_model *, struct error *);
    } sources[] = {{"collectives", infer_steps}, {NULL, take_whole_trace}};
    int rc = steps_read_ranges(model, err);

    for (size_t i = 0; i < model->rank_count && rc == 0; i++)
        gpu_steps_extend(model, &model->ranks[i]);
    for (size_t i = 0; i < ARRAY_LEN(sources) && rc == 0 && !model->rank_steps->count; i++) {
        model->step_source = sources[i].name;
        rc = sources[i].add_ranges(model, err);
        if (rc == 0)
            rc = ranges_to_steps(model, err);
    }
    if (rc < 0)
        return rc;
    struct sorter *sorter = sorter_create(model->pager.budget, MODEL_SORT_PERCENT);

    rc = sorter ? list_job_steps(model, sorter, err) : error_no_memory(err);
    sorter_destroy(sorter);
    return rc < 0 ? rc : pager_check(&model->pager, err);
}

static int compare_steps(const void *left, const void *right)
{
    return COMPARE(((const struct rank_step *)left)->step, *(const size_t *)right);
}

bool steps_find_own(const struct step_model *model, const struct rank_model *rank, size_t step,
                    size_t *passed, struct rank_step *found)
{
    *passed = paged_array_count_up_to(model->rank_steps, rank->steps.first, rank->steps.count,
                                      *passed + 1, &step, compare_steps);
    if (*passed)
        *found = model_rank_step(model, rank, *passed - 1);
    return *passed && found->step == step;
}

static bool average_over_ranks(struct step_model *model)
{
    struct paged_array *all_sums =
        paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(struct step_sums), 1);

    if (!all_sums)
        return false;
    for (size_t i = 0; i < model->rank_steps->count; i++) {
        const struct rank_step *own = paged_array_get(model->rank_steps, i);
        struct step_sums *sums = paged_array_change(all_sums, own->step);

        if (own->parts[PART_SAMPLED])
            ((struct job_step *)paged_array_change(model->steps, own->step))->sampled = true;
        sums->ranks++;
        sums->start_ns += (double)own->start_ns;
        for (int part = 0; part < PARTS_OF_STEP; part++)
            sums->parts[part] += (double)own->parts[part];
    }
    for (size_t i = 0; i < model->steps->count; i++) {
        const struct step_sums *sums = paged_array_get(all_sums, i);
        struct job_step *step = paged_array_change(model->steps, i);

        step->start_ns = llround(sums->start_ns / MAX(sums->ranks, 1));
        for (int part = 0; part < PARTS_OF_STEP; part++) {
            step->parts[part] = llround(sums->parts[part] / MAX(sums->ranks, 1));
            step->duration_ns += step->parts[part];
        }
    }
    paged_array_destroy(all_sums);
    return true;
}

static bool is_left_out(const struct step_model *model, size_t step)
{
    return model->left_out && step >= model->first_detailed && model_step(model, step).sampled;
}

static void leave_out_sampled(struct step_model *model)
{
    size_t sampled = 0;

    for (size_t i = model->first_detailed; i < model->steps->count; i++)
        sampled += model_step(model, i).sampled;
    if (sampled < model->steps->count - model->first_detailed)
        model->left_out = sampled;
    else if (sampled)
        report_add_missing(model->report,
                           "Every step recorded PyTorch's operators, which makes it slower than "
                           "the job's other steps. To time those, record more steps.");
}

/* Finds the median distance of the steps' durations from from_ns. With an even count, it is the
 * lower of the two in the middle. */
static int find_median_distance(const struct step_model *model, int64_t from_ns, int64_t *median_ns,
                                struct error *err)
{
    struct sorter *sorter = sorter_create(model->pager.budget, MODEL_SORT_PERCENT);
    struct sorted_record record = {0};
    int rc = sorter ? 0 : error_no_memory(err);

    for (size_t i = 0; i < model->steps->count && rc == 0; i++) {
        int64_t ns = model_step(model, i).duration_ns - from_ns;

        if (!is_left_out(model, i))
            rc = sorter_add(sorter, (struct sort_key){{(uint64_t)MAX(ns, -ns)}}, "", 0, err);
    }
    if (rc == 0)
        rc = sorter_rewind(sorter, err);
    for (size_t i = 0; i < (model->steps->count - model->left_out + 1) / 2 && rc >= 0; i++)
        rc = sorter_next(sorter, &record, err);
    *median_ns = (int64_t)record.key.part[0];
    sorter_destroy(sorter);
    return MIN(rc, 0);
}

/* Whether the first step is much longer than the second, and than another of the next few. That
 * shows a warm-up even in a run whose later steps are slow. */
static bool starts_slowly(const struct step_model *model)
{
    int64_t first_ns = model_step(model, 0).duration_ns;
    size_t shorter = 0;

    for (size_t i = 1; i <= STEPS_AFTER_START && i < model->steps->count; i++)
        shorter += model_step(model, i).duration_ns < first_ns / 2;
    return shorter > 1 && model_step(model, 1).duration_ns < first_ns / 2;
}

/* Marks long steps as warm-up at the start and as outliers later, and picks the typical step. */
static int mark_unusual(struct step_model *model, struct error *err)
{
    size_t count = model->steps->count;
    bool can_judge = count - model->left_out >= STANDS_OUT_AMONG;
    int64_t median_ns = 0, deviation_ns = 0, nearest_ns = INT64_MAX;
    int rc = find_median_distance(model, 0, &median_ns, err);

    if (rc == 0)
        rc = find_median_distance(model, median_ns, &deviation_ns, err);
    double limit_ns = (double)median_ns + fmax((double)median_ns / STANDS_OUT_DIVISOR,
                                               (double)deviation_ns * STANDS_OUT_DEVIATIONS);
    double sampled_ns = INFINITY;

    for (size_t i = 0; i < count; i++) {
        if (is_left_out(model, i)) {
            model->first_steady += i == model->first_steady;
            sampled_ns = (double)model_step(model, i).duration_ns;
            continue;
        }
        struct job_step *step = paged_array_change(model->steps, i);
        bool stands_out =
            can_judge && ((double)step->duration_ns > limit_ns || (!i && starts_slowly(model)));

        /* A trace that begins in the middle of a run has only the profiler's start. */
        bool is_early = i == 0 || MAX((int64_t)i, step->number) < MAX_WARM_UP_STEPS;
        /* Sampling only slows a step, so the job was warm if that one was much shorter. */
        bool was_warm = (double)step->duration_ns - sampled_ns > sampled_ns / STANDS_OUT_DIVISOR;

        step->warm_up = stands_out && i == model->first_steady && is_early && !was_warm;
        step->outlier = stands_out && !step->warm_up;
        model->first_steady += step->warm_up;
        if (i >= model->first_detailed && llabs(step->duration_ns - median_ns) <= nearest_ns) {
            nearest_ns = llabs(step->duration_ns - median_ns);
            model->typical_step = i;
        }
    }
    model->first_steady = MAX(model->first_steady, model->first_detailed);
    return rc;
}

static void average_over_steps(struct step_model *model, struct rank_model *rank)
{
    for (size_t i = 0; i < rank->steps.count; i++) {
        struct rank_step step = model_rank_step(model, rank, i);
        bool is_steady = step.step >= model->first_steady && !is_left_out(model, step.step);

        change_step(model, rank, i)->is_steady = step.is_steady = is_steady;
        steps_keep_times(model, rank->steps.first + i, &step);
        for (int part = 0; part < PART_COUNT && is_steady; part++)
            rank->parts[part] += step.parts[part];
        rank->first_steady += step.step < model->first_steady;
        rank->steady_steps += is_steady;
    }
    int64_t count = (int64_t)rank->steady_steps;

    rank->active = count > 0;
    model->active_ranks += rank->active;
    for (int part = 0; part < PART_COUNT && count; part++) {
        rank->parts[part] /= count;
        rank->duration_ns += part < PARTS_OF_STEP ? rank->parts[part] : 0;
    }
}

int steps_sum_up(struct step_model *model, struct error *err)
{
    if (!average_over_ranks(model))
        return error_no_memory(err);
    leave_out_sampled(model);
    int rc = mark_unusual(model, err);
    double steady_ns = 0;

    for (size_t i = 0; i < model->rank_count; i++)
        average_over_steps(model, &model->ranks[i]);
    model->step_times->count = model->rank_steps->count;
    for (size_t i = model->first_steady; i < model->steps->count; i++) {
        if (is_left_out(model, i))
            continue;
        steady_ns += (double)model_step(model, i).duration_ns;
        model->steady_steps++;
    }
    model->step_ns = llround(steady_ns / (double)MAX(model_steady_steps(model), 1));
    return rc < 0 ? rc : pager_check(&model->pager, err);
}
