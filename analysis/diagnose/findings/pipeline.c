/* Reports what a pipeline loses to unequal stages, and to the bubble that equal stages would leave.
 */
#include "analysis/diagnose/findings/adviser.h"
#include "analysis/steps/pipeline_stages.h"

/* Returns what equal stages save once all faults are fixed. A light stage's GPU may wait for its
 * launches, which more work would hide, so those waits are left out. */
static int64_t saving_after_faults(struct adviser *adviser)
{
    struct what_if change = adviser->all_fixed;

    change.fast_launches = adviser->model->has_launches;
    int64_t uneven_ns = replay_predict(adviser->replay, &change);

    change.even_stages = true;
    return uneven_ns - replay_predict(adviser->replay, &change);
}

/* Predicts a step without faults, in which nothing but equal stages' usual work takes time. */
static int64_t ideal_step_ns(struct adviser *adviser)
{
    struct what_if ideal = adviser->all_fixed;

    ideal.even_stages = ideal.even_batches = ideal.without_idling = true;
    ideal.instant = INSTANT_SMALL | INSTANT_FETCHES | INSTANT_OTHERS;
    return replay_predict(adviser->replay, &ideal);
}

/* Reports a stage that may be either slow or heavy. `moving_ns` is what even stages would save,
 * which holds for both causes. The host may be innocent, so `host` is left unset. */
static void add_slow_stage(struct adviser *adviser, int number, int64_t moving_ns)
{
    const struct step_model *model = adviser->model;
    const struct slow_stage *slow = &adviser->stragglers->faults.slow_stage;
    const struct rank_list *ranks = &model->stages[number].ranks;
    const char *host = trace_host_of(&model->report->trace, (uint32_t)ranks->items[0]);
    struct what_if first = {.stage_speed = slow->factor, .stage = number};
    struct what_if last = adviser->all_fixed;

    last.stage_speed = slow->factor;
    last.stage = number;
    int64_t if_first_ns = model->step_ns - replay_predict(adviser->replay, &first);
    int64_t if_last_ns = adviser->all_fixed_ns - replay_predict(adviser->replay, &last);
    int64_t faster_ns = MAX(MAX(if_first_ns, if_last_ns), 0);
    struct perf_finding *finding = finding_add(
        adviser, moving_ns > model->step_ns / WORTH_DIVISOR ? moving_ns : faster_ns,
        ranks->count == 1 ? ranks->items[0] : UNKNOWN,
        "If the stages have the same shapes, check that stage's GPUs: their clock rates, cooling "
        "and power, and what else runs on them. If not, move layers from it to the others.");

    buffer_printf(&finding->title, "Stage %d is slower than the others: either ", number);
    if (ranks->count == 1)
        buffer_printf(&finding->title, "the GPU of rank %d", ranks->items[0]);
    else
        buffer_add_string(&finding->title, "the GPUs");
    if (host)
        buffer_printf(&finding->title, " on %s", host);
    buffer_printf(&finding->title, " %s slow, or its tensors are larger",
                  ranks->count == 1 ? "is" : "are");
    buffer_printf(
        &finding->evidence,
        "It runs the same kernels as stage %d, and no more of them, but they take %.2f "
        "times as long. Its ranks have no faster peers, so the trace cannot tell which is "
        "the cause. Moving layers would save up to %s, and GPUs as fast as the others %s.",
        slow->other, slow->factor, text_duration((double)MAX(moving_ns, 0)).text,
        text_duration((double)faster_ns).text);
}

void find_uneven_stages(struct adviser *adviser)
{
    const struct step_model *model = adviser->model;

    if (model->stage_count < 2)
        return;
    int heaviest = stages_heaviest(model);
    const struct rank_list *ranks = &model->stages[heaviest].ranks;
    /* A slow rank's extra work grows with its stage's, so even stages can save more if they come
     * first. */
    int64_t if_first_ns =
        model->step_ns - replay_predict(adviser->replay, &(struct what_if){.even_stages = true});
    int64_t if_last_ns = saving_after_faults(adviser);

    if (adviser->stragglers->faults.slow_stage.factor > 0) {
        add_slow_stage(adviser, heaviest, MAX(if_first_ns, if_last_ns));
        return;
    }
    struct perf_finding *finding = finding_add(adviser, MAX(if_first_ns, if_last_ns),
                                               ranks->count == 1 ? ranks->items[0] : UNKNOWN,
                                               "Move layers from that stage to the others.");

    buffer_printf(&finding->title, "The pipeline is unbalanced: stage %d has the most work",
                  heaviest);
    buffer_printf(&finding->evidence, "It works for %s%s, and the average stage for %s.",
                  text_duration((double)model->stages[heaviest].work_ns).text, adviser->per_step,
                  text_duration((double)model->stage_work_ns).text);
}

/* Every pipeline has a bubble, and it is measured with the faults fixed and the stages even. It is
 * therefore listed after those of them that add a tenth to the step. Returns the least of their
 * savings. */
static int64_t least_fault_ns(const struct adviser *adviser)
{
    int64_t least_ns = INT64_MAX;

    for (size_t i = 0; i < adviser->findings.count; i++) {
        const struct perf_finding *other = &adviser->findings.items[i];
        bool is_fault = other->cost_in_step_ns != UNKNOWN || !strcmp(other->kind, "slow_link") ||
                        !strcmp(other->kind, "network_path") ||
                        !strcmp(other->kind, "uneven_stages");

        if (is_fault && other->saving_ns >= (adviser->model->step_ns - other->saving_ns) / 10)
            least_ns = MIN(least_ns, other->saving_ns);
    }
    return least_ns;
}

void find_pipeline_bubble(struct adviser *adviser)
{
    const struct step_model *model = adviser->model;

    if (model->stage_count < 2)
        return;
    struct part_mean wait = adviser_mean(adviser, PART_WAIT);
    int64_t ideal_ns = ideal_step_ns(adviser);
    struct perf_finding *finding =
        finding_add(adviser, ideal_ns - model->stage_work_ns, UNKNOWN,
                    "Use more micro-batches, or an interleaved schedule.");

    buffer_add_string(&finding->title, "Pipeline bubble: the stages wait for each other");
    buffer_printf(&finding->evidence, "Across the %d stages, the average rank waits for %s%s.",
                  model->stage_count, text_duration((double)wait.ns).text, adviser->per_step);
    finding->sorts_below_ns = least_fault_ns(adviser);
}
