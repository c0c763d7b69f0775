#include "analysis/steps/edges.h"

#include "analysis/report/failure.h"
#include "base/clock.h"

/* The host needs about this long to launch the first kernel, so a shorter edge is the job's. */
#define MAX_KEPT_EDGE_NS 500000

/* A running job is overdue once it has finished no step for this many of its longest ones, and for
 * longer than its events take to arrive. */
#define OVERDUE_STEPS 2
#define MIN_OVERDUE_NS (2 * NS_PER_S)

/* A last step without kernels was cut off if it is this much shorter than the one before. */
#define STUB_DIVISOR 10

/* Returns the first of the job's steps that some rank had not finished by then. */
static size_t find_first_broken(const struct step_model *model, int64_t broke_ns)
{
    size_t first = model->steps->count;

    for (size_t i = 0; i < model->rank_steps->count; i++) {
        const struct rank_step *step = paged_array_get(model->rank_steps, i);

        if (step->end_ns >= broke_ns)
            first = MIN(first, step->step);
    }
    return first;
}

static void keep_first_steps(struct step_model *model, size_t count)
{
    size_t kept = 0;

    for (struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count; rank++) {
        size_t first = kept;

        for (size_t i = 0; i < rank->steps.count; i++) {
            struct rank_step step = model_rank_step(model, rank, i);

            if (step.step < count)
                *(struct rank_step *)paged_array_change(model->rank_steps, kept++) = step;
        }
        rank->steps = (struct extent){first, kept - first};
    }
    model->rank_steps->count = kept;
    model->steps->count = count;
}

static void narrow_whole_trace(struct step_model *model, int64_t broke_ns)
{
    for (struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count; rank++) {
        if (!rank->steps.count)
            continue;
        struct rank_step *step = paged_array_change(model->rank_steps, rank->steps.first);

        if (rank->has_kernels && !model->has_trimmed_time) {
            if (rank->shown_from_ns - step->start_ns > MAX_KEPT_EDGE_NS)
                step->start_ns = rank->shown_from_ns;
            if (step->end_ns - rank->shown_to_ns > MAX_KEPT_EDGE_NS)
                step->end_ns = rank->shown_to_ns;
        }
        step->end_ns = MAX(MIN(step->end_ns, broke_ns), step->start_ns + 1);
    }
}

static bool ends_with_stub(const struct step_model *model)
{
    for (struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count; rank++) {
        if (!rank->steps.count)
            continue;
        struct rank_step last = model_rank_step(model, rank, rank->steps.count - 1);

        if (last.step + 1 < model->steps->count)
            continue;
        if (!rank->has_kernels || rank->steps.count < 2 || rank->shown_to_ns > last.start_ns)
            return false;
        struct rank_step before = model_rank_step(model, rank, rank->steps.count - 2);

        if (last.end_ns - last.start_ns > (before.end_ns - before.start_ns) / STUB_DIVISOR)
            return false;
    }
    return model->steps->count > 1;
}

/* If no rank of a running job has finished a step for unusually long, sets model->overdue_ns and
 * returns when the next step should have ended. Otherwise it returns EVENT_MAX_NS. */
static int64_t find_overdue(struct step_model *model)
{
    const struct trace *trace = &model->report->trace;
    int64_t since_ns = EVENT_MAX_NS, overdue_ns = EVENT_MAX_NS;

    for (size_t i = 0; i < model->rank_count; i++) {
        const struct rank_model *rank = &model->ranks[i];
        int64_t heard_ns = trace_time_of(trace, trace->ranks.items[i].heard_unix_ns);

        if (!rank->steps.count)
            continue;
        if (trace->ranks.items[i].end != RANK_RUNNING || heard_ns == UNKNOWN ||
            !rank->longest_step_ns)
            return EVENT_MAX_NS;
        int64_t quiet_ns = MIN(heard_ns, trace->duration_ns) - rank->stepped_ns;

        if (quiet_ns < MIN_OVERDUE_NS || quiet_ns / OVERDUE_STEPS < rank->longest_step_ns)
            return EVENT_MAX_NS;
        since_ns = MIN(since_ns, rank->stepped_ns + rank->longest_step_ns);
        overdue_ns = MIN(overdue_ns, quiet_ns);
    }
    if (since_ns < EVENT_MAX_NS)
        model->overdue_ns = overdue_ns;
    return since_ns;
}

void edges_trim(struct step_model *model)
{
    int64_t broke_ns = failure_broke_at(model->report);

    if (!model->step_source) {
        narrow_whole_trace(model, broke_ns);
        return;
    }
    if (broke_ns == EVENT_MAX_NS)
        broke_ns = find_overdue(model);
    size_t count = model->steps->count;
    size_t first = broke_ns < EVENT_MAX_NS ? find_first_broken(model, broke_ns) : count;

    if (first < count) {
        report_add_missing(model->report,
                           "Step %lld was not completed, so the steps from there on are left out.",
                           (long long)model_step(model, first).number);
        keep_first_steps(model, first);
    } else if (ends_with_stub(model)) {
        keep_first_steps(model, count - 1);
    }
}
