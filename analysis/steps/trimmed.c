#include "analysis/steps/trimmed.h"

#include "base/text.h"

/* If fewer steps follow the last trimmed one, means come from all steps instead. The trace's last
 * step is often cut short, so one or two are not enough. */
#define MIN_DETAILED_STEPS 3

struct other_time {
    int64_t end_ns, busy_ns;
    uint32_t part, is_summary;
};

int trimmed_add_time(struct step_model *model, const struct event *event, enum step_part part,
                     int64_t busy_ns, struct error *err)
{
    struct sort_key key = {{trace_rank_of(&model->report->trace, event), (uint64_t)event->start_ns,
                            (uint64_t)(EVENT_MAX_NS - event->end_ns)}};
    struct other_time time = {event->end_ns, busy_ns, part, event->category == CATEGORY_TRACER};

    return sorter_add(model->other_times, key, &time, sizeof(time), err);
}

/* Spreads the time evenly over the steps that it overlaps. A range that was kept has been counted
 * already, except in trimmed time. */
static void spread_time(struct step_model *model, size_t rank, int64_t start_ns,
                        struct other_time time)
{
    struct extent steps = model->ranks[rank].steps;
    size_t begun = steps_begun_by(model, rank, start_ns);
    double share = (double)time.busy_ns / (double)(time.end_ns - start_ns);

    for (size_t at = begun ? begun - 1 : 0; at < steps.count; at++) {
        struct rank_step *own = paged_array_change(model->rank_steps, steps.first + at);
        int64_t overlap_ns = MIN(own->end_ns, time.end_ns) - MAX(own->start_ns, start_ns);

        if (own->start_ns >= time.end_ns)
            break;
        int64_t most_ns = own->parts[PART_COMPUTE];

        if (!time.is_summary)
            most_ns = MIN(most_ns, own->parts[PART_TRIMMED]);
        int64_t moved_ns = CLAMP((int64_t)(MIN(share, 1) * (double)overlap_ns), 0, most_ns);

        own->parts[PART_COMPUTE] -= moved_ns;
        own->parts[time.part] += moved_ns;
        if (time.part == PART_INPUT)
            own->parts[PART_IDLE] += moved_ns;
        else
            own->parts[PART_WORK] -= moved_ns;
        model->has_other_times |= moved_ns > 0;
    }
}

int trimmed_count_times(struct step_model *model, struct error *err)
{
    struct sorted_record record;
    size_t last_rank = SIZE_MAX;
    int64_t covered_ns = 0;

    if (!model->has_trimmed_time || model->has_nccl || model->has_samples)
        return 0;
    int rc = sorter_rewind(model->other_times, err);

    while (rc >= 0 && (rc = sorter_next(model->other_times, &record, err)) > 0) {
        size_t rank = record.key.part[0];
        int64_t start_ns = (int64_t)record.key.part[1];
        struct other_time time = *(const struct other_time *)record.data;
        bool is_nested = time.part == PART_INPUT && rank == last_rank && time.end_ns <= covered_ns;

        if (is_nested || time.end_ns <= start_ns || model->ranks[rank].has_kernels)
            continue;
        spread_time(model, rank, start_ns, time);
        if (time.part == PART_INPUT) {
            last_rank = rank;
            covered_ns = time.end_ns;
        }
    }
    return rc;
}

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
                       "collectives%s counts as compute.",
                       text_count((int64_t)model->trimmed_steps).text,
                       text_plural((int64_t)model->trimmed_steps),
                       model->has_other_times ? ", data loading and PyTorch's messages" : "");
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
