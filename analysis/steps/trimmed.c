#include "analysis/steps/trimmed.h"

#include "base/text.h"

/* If fewer steps follow the last trimmed one, means come from all steps instead. The trace's last
 * step is often cut short, so one or two are not enough. */
#define MIN_DETAILED_STEPS 3

/* A summary has only a rank's total time in collectives. The smallest such time among a step's
 * ranks is taken to be transfer, and each rank's excess over that to be waiting. */
static bool split_summaries(struct step_model *model)
{
    /* By step: that smallest time plus one, so that 0 means not yet known. */
    struct paged_array *least =
        paged_array_create(&model->pager, MODEL_SMALL_PERCENT, sizeof(int64_t), 1);

    if (!least)
        return false;
    for (size_t i = 0; i < model->rank_steps->count; i++) {
        const struct rank_step *own = paged_array_get(model->rank_steps, i);
        int64_t *least_ns = paged_array_change(least, own->step);

        if (!*least_ns || own->parts[PART_COLLECTIVE] < *least_ns)
            *least_ns = own->parts[PART_COLLECTIVE] + 1;
    }
    for (size_t i = 0; i < model->rank_steps->count; i++) {
        struct rank_step *own = paged_array_change(model->rank_steps, i);
        int64_t transfer_ns = *(const int64_t *)paged_array_get(least, own->step) - 1;
        int64_t wait_ns =
            MIN(own->parts[PART_COLLECTIVE] - transfer_ns, own->parts[PART_SUMMARISED]);

        own->parts[PART_EXPOSED] -= wait_ns;
        own->parts[PART_WAIT] += wait_ns;
    }
    paged_array_destroy(least);
    return true;
}

/* Takes the steps before first_detailed out of the model's counts, so that those cover the same
 * steps as its means. */
static void leave_out_trimmed(struct step_model *model)
{
    struct graph_transfer transfer;

    model->detailed_ns = EVENT_MAX_NS;
    for (size_t i = 0; i < model->rank_steps->count; i++) {
        const struct rank_step *own = paged_array_get(model->rank_steps, i);

        if (own->step >= model->first_detailed)
            model->detailed_ns = MIN(model->detailed_ns, own->start_ns);
    }
    model->first_collective_ns = MAX(model->first_collective_ns, model->detailed_ns);
    for (size_t at = 0; model_has_transfer(model, at, &transfer); at++) {
        if (transfer.op != OP_GET && is_small_transfer(&transfer) &&
            !model_is_detailed(model, &transfer))
            model->small_operations -= transfer.count;
    }
}

bool trimmed_mark_steps(struct step_model *model)
{
    size_t after = 0;

    for (size_t i = 0; model->has_trimmed_time && i < model->rank_steps->count; i++) {
        const struct rank_step *own = paged_array_get(model->rank_steps, i);

        if (!own->parts[PART_TRIMMED])
            continue;
        struct job_step *step = paged_array_change(model->steps, own->step);

        model->trimmed_steps += !step->trimmed;
        step->trimmed = true;
        after = MAX(after, own->step + 1);
    }
    if (after && after + MIN_DETAILED_STEPS <= model->steps->count) {
        model->first_detailed = after;
        leave_out_trimmed(model);
    }
    return !model->has_summaries || split_summaries(model);
}

void trimmed_explain(const struct step_model *model)
{
    if (!model->trimmed_steps)
        return;
    report_add_missing(model->report,
                       "The detail of %s step%s was trimmed or not kept. There, all time outside "
                       "collectives counts as compute.",
                       text_count((int64_t)model->trimmed_steps).text,
                       text_plural((int64_t)model->trimmed_steps));
    if (model->first_detailed)
        report_add_missing(model->report,
                           "Means, savings and predictions cover step %lld and later.",
                           (long long)model_step(model, model->first_detailed).number);
    else
        report_add_missing(
            model->report,
            "Too few detailed steps follow to tell idle time from work. Select detailed "
            "steps with --steps or --capture, or keep more detail.");
}
