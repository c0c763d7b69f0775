/* Finds each rank's steps, and the job's. */
#include <math.h>
#include <stdlib.h>

#include "analysis/pace/model.h"
#include "base/hash.h"
#include "merge/step.h"

#define MIN_REPEATS 3
#define MAX_PERIOD 8192
#define PERIOD_SAMPLES 4096

/* A step stands out if it is over the median by this part of it, and by this many of the steps'
 * median deviations. */
#define STANDS_OUT_DIVISOR 5
#define STANDS_OUT_DEVIATIONS 5

/* One rank's part in a collective. */
struct beat {
    uint32_t rank;
    uint64_t sign;
    int64_t start_ns, end_ns;
    int64_t ready_ns; /* the same on all its ranks */
};

static int compare_ranges(const void *left, const void *right)
{
    const struct rank_step *a = left, *b = right;

    if (a->start_ns != b->start_ns)
        return COMPARE(a->start_ns, b->start_ns);
    return a->end_ns != b->end_ns ? COMPARE(b->end_ns, a->end_ns) : COMPARE(a->number, b->number);
}

/* Keeps the outermost ranges, and numbered ones before others. Each then lasts until the next. */
static void sort_out_ranges(struct rank_model *rank)
{
    struct rank_step *steps = rank->steps.items;
    bool numbered = false, rising = true;
    size_t kept = 0;

    ARRAY_SORT(rank->steps, compare_ranges);
    for (size_t i = 0; i < rank->steps.count; i++)
        numbered |= steps[i].number >= 0;
    for (size_t i = 0; i < rank->steps.count; i++) {
        if ((numbered && steps[i].number < 0) || steps[i].end_ns <= steps[i].start_ns ||
            (kept && steps[i].end_ns <= steps[kept - 1].end_ns))
            continue;
        rising &= !kept || steps[i].number > steps[kept - 1].number;
        steps[kept++] = steps[i];
    }
    rank->steps.count = kept;
    for (size_t i = 0; i < kept && !(numbered && rising); i++)
        steps[i].number = (int64_t)i;
    for (size_t i = 1; i < kept; i++) {
        if (steps[i].number == steps[i - 1].number + 1 || steps[i].start_ns < steps[i - 1].end_ns)
            steps[i - 1].end_ns = steps[i].start_ns;
    }
}

static int compare_beats(const void *left, const void *right)
{
    const struct beat *a = left, *b = right;

    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns)
                                      : COMPARE(a->sign, b->sign);
}

/* The shortest of the periods that fit best, or 0. The ends are left out, since a job sets up and
 * winds down there. */
static size_t find_period(const struct beat *beats, size_t count)
{
    size_t from = count / 6, to = count - count / 6, best = 0;
    double least = 0.25;

    for (size_t period = 1; period <= MIN(count / MIN_REPEATS, MAX_PERIOD) && least > 0; period++) {
        size_t tried = MIN(to - from - period, MAX(PERIOD_SAMPLES, period)), missed = 0;

        for (size_t i = from; i < from + tried && (double)missed < least * (double)tried; i++)
            missed += beats[i].sign != beats[i + period].sign;
        if ((double)missed < least * (double)tried) {
            least = (double)missed / (double)tried;
            best = period;
        }
    }
    return best;
}

static bool is_same_round(const struct beat *a, const struct beat *b, size_t period)
{
    for (size_t i = 0; i < period; i++) {
        if (a[i].sign != b[i].sign)
            return false;
    }
    return true;
}

/* A step ends with the collective that the longest pause follows. */
static bool add_rounds(struct rank_model *rank, const struct beat *beats, size_t count)
{
    size_t period = find_period(beats, count);
    const struct beat *middle = beats + (count - 2 * period) / 2, *round = middle + 1;

    for (size_t i = 1; i <= period; i++) {
        if (middle[i].ready_ns - middle[i - 1].ready_ns > round->ready_ns - round[-1].ready_ns)
            round = middle + i;
    }
    for (size_t i = 1; period && i + period <= count;) {
        struct rank_step step = {.number = STEP_UNNUMBERED,
                                 .start_ns = beats[i - 1].end_ns,
                                 .end_ns = beats[i + period - 1].end_ns};
        bool fits = is_same_round(beats + i, round, period);

        if (fits && !ARRAY_PUSH(rank->steps, step))
            return false;
        i += fits ? period : 1;
    }
    sort_out_ranges(rank);
    return true;
}

static bool find_by_collectives(struct model *model)
{
    ARRAY(struct beat) beats = {0};
    bool ok = true;

    for (size_t i = 0; i < model->operations.count && ok; i++) {
        const struct operation *each = &model->operations.items[i];
        const struct joint *joint = &model->joints.items[each->joint];
        uint64_t sign = hash_pair(hash_pair(joint->op, joint->group), (uint64_t)joint->bytes);
        int64_t ready_ns = model->operations.items[joint->first + joint->count - 1].start_ns;

        if (joint_is_collective(joint))
            ok = ARRAY_PUSH(
                beats, (struct beat){each->rank, sign, each->start_ns, each->end_ns, ready_ns});
    }
    ARRAY_SORT(beats, compare_beats);
    for (size_t first = 0, end = 0; first < beats.count && ok; first = end) {
        while (end < beats.count && beats.items[end].rank == beats.items[first].rank)
            end++;
        ok = add_rounds(&model->ranks[beats.items[first].rank], beats.items + first, end - first);
    }
    free(beats.items);
    return ok;
}

static bool has_steps(const struct model *model)
{
    for (size_t i = 0; i < model->rank_count; i++) {
        if (model->ranks[i].steps.count)
            return true;
    }
    return false;
}

static int compare_job_steps(const void *left, const void *right)
{
    return COMPARE(((const struct job_step *)left)->number,
                   ((const struct job_step *)right)->number);
}

static bool list_job_steps(struct model *model)
{
    struct map seen = {0};
    bool ok = true;

    for (struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count; rank++) {
        for (size_t i = 0; i < rank->steps.count && ok; i++) {
            struct job_step step = {
                .number = rank->steps.items[i].number, .critical_rank = UNKNOWN, .energy_j = NAN};

            if (!map_find(&seen, (uint64_t)step.number))
                ok = map_insert(&seen, (uint64_t)step.number) && ARRAY_PUSH(model->steps, step);
        }
    }
    map_free(&seen);
    ARRAY_SORT(model->steps, compare_job_steps);
    for (struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count; rank++) {
        for (struct rank_step *step = rank->steps.items; ok && step < ARRAY_END(rank->steps);
             step++)
            step->step =
                array_count_up_to(model->steps.items, model->steps.count, sizeof(struct job_step),
                                  &(struct job_step){.number = step->number}, compare_job_steps) -
                1;
    }
    return ok;
}

bool steps_find(struct model *model)
{
    for (size_t i = 0; i < model->rank_count; i++)
        sort_out_ranges(&model->ranks[i]);
    model->step_source = "ranges";
    if (!has_steps(model)) {
        model->step_source = "collectives";
        if (!find_by_collectives(model))
            return false;
    }
    if (has_steps(model))
        return list_job_steps(model);
    model->step_source = NULL;
    for (struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count; rank++) {
        struct rank_step whole = {.start_ns = rank->first_ns, .end_ns = rank->last_ns};

        if (rank->last_ns > rank->first_ns && !ARRAY_PUSH(rank->steps, whole))
            return false;
    }
    return list_job_steps(model);
}

static int compare_starts(const void *left, const void *right)
{
    return COMPARE(((const struct rank_step *)left)->start_ns,
                   ((const struct rank_step *)right)->start_ns);
}

struct rank_step *steps_at(const struct rank_model *rank, int64_t time_ns)
{
    size_t begun = array_count_up_to(rank->steps.items, rank->steps.count, sizeof(struct rank_step),
                                     &(struct rank_step){.start_ns = time_ns}, compare_starts);

    return begun ? &rank->steps.items[begun - 1] : NULL;
}

static bool average_over_ranks(struct model *model)
{
    struct sums {
        double ranks, start_ns, parts[PARTS_OF_STEP];
    } *sums = calloc(model->steps.count + 1, sizeof(*sums));

    if (!sums)
        return false;
    for (const struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count;
         rank++) {
        for (const struct rank_step *own = rank->steps.items; own < ARRAY_END(rank->steps); own++) {
            sums[own->step].ranks++;
            sums[own->step].start_ns += (double)own->start_ns;
            for (int part = 0; part < PARTS_OF_STEP; part++)
                sums[own->step].parts[part] += (double)own->parts[part];
        }
    }
    for (size_t i = 0; i < model->steps.count; i++) {
        struct job_step *step = &model->steps.items[i];

        step->start_ns = llround(sums[i].start_ns / sums[i].ranks);
        for (int part = 0; part < PARTS_OF_STEP; part++) {
            step->parts[part] = llround(sums[i].parts[part] / sums[i].ranks);
            step->duration_ns += step->parts[part];
        }
    }
    free(sums);
    return true;
}

static bool mark_unusual(struct model *model)
{
    struct job_step *steps = model->steps.items;
    size_t count = model->steps.count;
    int64_t *values = calloc(count + 1, sizeof(*values));

    if (!values)
        return false;
    for (size_t i = 0; i < count; i++)
        values[i] = steps[i].duration_ns;
    int64_t median_ns = median_of(values, count);

    for (size_t i = 0; i < count; i++)
        values[i] = llabs(steps[i].duration_ns - median_ns);
    double limit_ns =
        (double)median_ns + fmax((double)median_ns / STANDS_OUT_DIVISOR,
                                 (double)median_of(values, count) * STANDS_OUT_DEVIATIONS);

    for (size_t i = 0; i < count; i++) {
        bool stands_out = count >= MIN_REPEATS && (double)steps[i].duration_ns > limit_ns;

        steps[i].warm_up = stands_out && i == model->first_steady;
        steps[i].outlier = stands_out && !steps[i].warm_up;
        model->first_steady += steps[i].warm_up;
        if (steps[i].duration_ns == median_ns)
            model->typical_step = i;
    }
    free(values);
    return true;
}

static void average_over_steps(const struct model *model, struct rank_model *rank)
{
    int64_t count = 0;

    for (const struct rank_step *step = rank->steps.items; step < ARRAY_END(rank->steps); step++) {
        for (int part = 0; part < PART_COUNT && model_is_steady(model, step); part++)
            rank->parts[part] += step->parts[part];
        count += model_is_steady(model, step);
    }
    rank->active = count > 0;
    for (int part = 0; part < PART_COUNT && count; part++) {
        rank->parts[part] /= count;
        rank->duration_ns += part < PARTS_OF_STEP ? rank->parts[part] : 0;
    }
}

bool steps_sum_up(struct model *model)
{
    double steady_ns = 0;

    if (!average_over_ranks(model) || !mark_unusual(model))
        return false;
    for (size_t i = 0; i < model->rank_count; i++)
        average_over_steps(model, &model->ranks[i]);
    for (size_t i = model->first_steady; i < model->steps.count; i++)
        steady_ns += (double)model->steps.items[i].duration_ns;
    model->step_ns = llround(steady_ns / (double)MAX(model_steady_steps(model), 1));
    return true;
}
