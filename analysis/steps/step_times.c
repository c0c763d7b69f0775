/* Finds the step that a rank was in at a given time. That is asked for every operation, and in no
 * order of ranks, so once the steps are final it reads a compact copy of their times. */
#include "analysis/steps/model.h"

static int compare_steps(const void *step, const void *time_ns)
{
    return COMPARE(((const struct rank_step *)step)->start_ns, *(const int64_t *)time_ns);
}

static int compare_times(const void *times, const void *time_ns)
{
    return COMPARE(((const struct step_times *)times)->start_ns, *(const int64_t *)time_ns);
}

void steps_keep_times(const struct step_model *model, size_t index, const struct rank_step *step)
{
    *(struct step_times *)paged_array_change(model->step_times, index) =
        (struct step_times){step->start_ns, step->is_steady ? step->end_ns : step->start_ns};
}

size_t steps_begun_by(const struct step_model *model, size_t rank, int64_t time_ns)
{
    struct extent steps = model->ranks[rank].steps;
    size_t *begun = &model->ranks[rank].steps_begun;

    if (model->step_times->count)
        *begun = paged_array_count_up_to(model->step_times, steps.first, steps.count, *begun,
                                         &time_ns, compare_times);
    else
        *begun = paged_array_count_up_to(model->rank_steps, steps.first, steps.count, *begun,
                                         &time_ns, compare_steps);
    return *begun;
}

bool steps_is_steady_at(const struct step_model *model, size_t rank, int64_t time_ns)
{
    size_t begun = steps_begun_by(model, rank, time_ns);

    if (!begun)
        return false;
    const struct step_times *times =
        paged_array_get(model->step_times, model->ranks[rank].steps.first + begun - 1);

    return time_ns < times->steady_until_ns;
}
