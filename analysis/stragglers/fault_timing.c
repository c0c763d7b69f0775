/* Tells when a fault strikes, from the steps in which it has delays. */
#include <limits.h>

#include "analysis/stragglers/faults.h"

/* A step is hit if its delay is over a quarter of the fault's typical delay. */
#define HIT_DIVISOR 4

#define MAX_LISTED_STEPS 256

/* A period takes this many hits to show, and must explain this share of the gaps between them. */
#define MIN_PERIODIC_HITS 3
#define PERIODIC_SHARE 0.75

/* A fault is constant if it hits this share of the steps. */
#define CONSTANT_SHARE 0.9

/* A moving fault is constant if it hits a third of the steps, and begins in the first third. */
#define MOVING_DIVISOR 3

/* Sums up the delays, and returns the typical one. Long delays weigh more in that, so that a few
 * short ones beside them do not hide a pattern. */
static double sum_up(const struct faults *faults, struct fault *fault)
{
    const struct step_model *model = faults->work.model;
    double squares = 0;

    for (size_t step = model->first_steady; step < model->steps->count; step++) {
        double ns = (double)fault_longest_ns(faults, fault, step);

        fault->total_ns += ns;
        squares += ns * ns;
        if (ns > 0 && model->left_out && model_step(model, step).sampled)
            fault->sampled_ns += ns;
    }
    return squares / fault->total_ns;
}

/* Returns the gap that most of the listed steps have to the next, or 0. */
static int64_t find_period(const struct fault_timing *timing)
{
    const int *steps = timing->steps.items;
    size_t gaps = MAX(timing->steps.count, 1) - 1, votes = 0;
    int gap = 0;

    /* Boyer and Moore's vote finds the only gap that can have a majority. */
    for (size_t i = 0; i < gaps; i++) {
        gap = votes ? gap : steps[i + 1] - steps[i];
        votes = steps[i + 1] - steps[i] == gap ? votes + 1 : votes - 1;
    }
    votes = 0;
    for (size_t i = 0; i < gaps; i++)
        votes += steps[i + 1] - steps[i] == gap;
    return (double)votes >= PERIODIC_SHARE * (double)gaps ? gap : 0;
}

static enum fault_pattern find_pattern(const struct step_model *model, const struct fault *fault)
{
    const struct fault_timing *timing = &fault->timing;
    int64_t first = model_step(model, model->first_steady).number;
    int64_t last = model_step(model, model->steps->count - 1).number;
    bool is_in_a_row =
        fault->is_shift || (timing->every == 1 && timing->count >= MIN_PERIODIC_HITS);

    if (!fault->is_shift && (double)timing->count >= CONSTANT_SHARE * (double)model->steady_steps)
        return PATTERN_CONSTANT;
    /* Which steps a moving fault hits is a matter of chance. */
    if (fault_moves(fault) && timing->count > (last - timing->first) / MOVING_DIVISOR)
        return timing->first - first > (last - first) / MOVING_DIVISOR ? PATTERN_SINCE
                                                                       : PATTERN_CONSTANT;
    if (is_in_a_row && timing->last < last)
        return PATTERN_TEMPORARY;
    if (is_in_a_row)
        return timing->first > first ? PATTERN_SINCE : PATTERN_CONSTANT;
    if (timing->count == 1)
        return PATTERN_ONCE;
    /* Two checkpoints show their period, if no third one was due. */
    bool is_due = timing->first - timing->every >= first || timing->last + timing->every < last;

    if (timing->every > 1 &&
        (timing->count >= MIN_PERIODIC_HITS || (fault->work == WORK_CHECKPOINT && !is_due)))
        return PATTERN_PERIODIC;
    return PATTERN_OCCASIONAL;
}

void fault_timing_find(struct faults *faults, struct fault *fault)
{
    const struct step_model *model = faults->work.model;
    struct fault_timing *timing = &fault->timing;
    double least_ns = sum_up(faults, fault) / HIT_DIVISOR;

    if (fault_moves(fault))
        least_ns = 0;

    for (size_t i = model->first_steady; i < model->steps->count; i++) {
        struct job_step step = model_step(model, i);
        bool is_hit = (double)fault_longest_ns(faults, fault, i) > least_ns;

        if (fault->is_shift)
            is_hit = window_holds(fault->window, i) && !(model->left_out && step.sampled);
        if (!is_hit)
            continue;
        timing->first = timing->count++ ? timing->first : step.number;
        timing->last = step.number;
        if (timing->steps.count < MAX_LISTED_STEPS && step.number <= INT_MAX)
            faults->failed |= !ARRAY_PUSH(timing->steps, (int)step.number);
    }
    timing->every = find_period(timing);
    timing->pattern = find_pattern(model, fault);
}
