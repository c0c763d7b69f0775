#include "analysis/steps/broken.h"

#include "analysis/report/failure.h"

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

static void cut_short(struct step_model *model, int64_t broke_ns)
{
    for (size_t i = 0; i < model->rank_steps->count; i++) {
        struct rank_step *step = paged_array_change(model->rank_steps, i);

        step->end_ns = CLAMP(broke_ns, step->start_ns + 1, step->end_ns);
    }
}

void broken_drop_steps(struct step_model *model)
{
    int64_t broke_ns = failure_broke_at(model->report);

    if (broke_ns == EVENT_MAX_NS)
        return;
    if (!model->step_source) {
        cut_short(model, broke_ns);
        return;
    }
    size_t first = find_first_broken(model, broke_ns);

    if (first == model->steps->count)
        return;
    report_add_missing(model->report,
                       "The job did not get through step %lld, so the steps from there on are "
                       "left out.",
                       (long long)model_step(model, first).number);
    keep_first_steps(model, first);
}
