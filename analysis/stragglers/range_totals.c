#include "analysis/stragglers/range_totals.h"

/* Shorter ranges are most of a trace, and too many to sort. They count wherever they lie. */
#define MIN_SORTED_NS 1000000

/* The record of a range in the sorter, whose key is its rank, start and name. */
struct pending_range {
    int64_t end_ns, busy_ns;
};

void range_totals_free(struct range_totals *totals)
{
    rank_sums_free(&totals->steady);
    rank_sums_free(&totals->trimmed);
    sorter_destroy(totals->pending);
}

int range_totals_add(struct range_totals *totals, const struct step_model *model,
                     const struct event *event, uint32_t name, int64_t busy_ns, struct error *err)
{
    uint32_t rank = trace_rank_of(&model->report->trace, event);
    struct pending_range range = {event->end_ns, busy_ns};

    if (event->category != CATEGORY_TRACER && event->end_ns - event->start_ns < MIN_SORTED_NS)
        return rank_sums_add(&totals->steady, model->rank_count, rank, name, busy_ns)
                   ? 0
                   : error_no_memory(err);
    if (!totals->pending &&
        !(totals->pending = sorter_create(model->pager.budget, MODEL_SMALL_PERCENT)))
        return error_no_memory(err);
    return sorter_add(totals->pending, (struct sort_key){{rank, (uint64_t)event->start_ns, name}},
                      &range, sizeof(range), err);
}

/* Divides a range's time among the steps that it overlaps. */
static bool count_range(struct range_totals *totals, const struct step_model *model,
                        const struct sorted_record *record)
{
    struct pending_range range = *(const struct pending_range *)record->data;
    size_t number = record->key.part[0];
    int64_t start_ns = (int64_t)record->key.part[1], steady_ns = 0, trimmed_ns = 0;
    const struct rank_model *rank = &model->ranks[number];
    size_t begun = steps_begun_by(model, number, start_ns);

    for (size_t at = begun ? begun - 1 : 0; at < rank->steps.count; at++) {
        struct rank_step step = model_rank_step(model, rank, at);
        int64_t overlap_ns = MIN(step.end_ns, range.end_ns) - MAX(step.start_ns, start_ns);

        if (step.start_ns >= range.end_ns)
            break;
        if (step.is_steady)
            steady_ns += MAX(overlap_ns, 0);
        else if (step.step < model->first_detailed)
            trimmed_ns += MAX(overlap_ns, 0);
    }
    double share = MIN((double)range.busy_ns / (double)MAX(range.end_ns - start_ns, 1), 1);
    uint64_t name = record->key.part[2];

    if (trimmed_ns && !rank_sums_add(&totals->trimmed, model->rank_count, number, name,
                                     (int64_t)(share * (double)trimmed_ns)))
        return false;
    return rank_sums_add(&totals->steady, model->rank_count, number, name,
                         (int64_t)(share * (double)steady_ns));
}

int range_totals_finish(struct range_totals *totals, const struct step_model *model,
                        struct error *err)
{
    struct sorted_record record;

    if (!totals->pending)
        return 0;
    int rc = sorter_rewind(totals->pending, err);

    while (rc >= 0 && (rc = sorter_next(totals->pending, &record, err)) > 0)
        rc = count_range(totals, model, &record) ? 0 : error_no_memory(err);
    return rc;
}
