#include "analysis/diagnose/findings/adviser.h"

#include <math.h>

struct perf_finding *finding_add(struct adviser *adviser, int64_t saving_ns, int64_t rank,
                                 const char *remedy)
{
    const struct step_model *model = adviser->model;
    struct perf_finding finding = {
        .remedy = remedy,
        .saving_ns = saving_ns,
        .rank = rank,
        .start_ns = model->steps->count ? model_step(model, model->typical_step).start_ns : UNKNOWN,
        .from_step = UNKNOWN,
        .every_steps = UNKNOWN,
        .cost_in_step_ns = UNKNOWN,
        .sorts_below_ns = INT64_MAX,
        .kind = adviser->kind,
        .order = adviser->findings.count,
    };

    if (adviser->listing == LIST_IF_WORTH && saving_ns <= model->step_ns / WORTH_DIVISOR)
        return &adviser->dropped;
    adviser->failed |= !ARRAY_PUSH(adviser->findings, finding);
    return adviser->failed ? &adviser->dropped : &adviser->findings.items[finding.order];
}

void finding_weigh_fault(struct adviser *adviser, struct perf_finding *finding,
                         const struct what_if *only_this, const struct what_if *all_but_this)
{
    int64_t if_first_ns = adviser->model->step_ns - replay_predict(adviser->replay, only_this);
    int64_t if_last_ns = replay_predict(adviser->replay, all_but_this) - adviser->all_fixed_ns;

    finding->saving_ns = MAX(MAX(if_first_ns, if_last_ns), 0);
    if (if_first_ns < if_last_ns / 2)
        buffer_add_string(&finding->evidence, HIDDEN_SAVING);
}

struct part_mean adviser_mean(const struct adviser *adviser, enum step_part part)
{
    const struct rank_model *ranks = adviser->model->ranks;
    int64_t worst = UNKNOWN;
    double sum_ns = 0;

    for (size_t i = 0; i < adviser->model->rank_count; i++) {
        if (!ranks[i].active)
            continue;
        sum_ns += (double)ranks[i].parts[part];
        if (worst == UNKNOWN || ranks[i].parts[part] > ranks[worst].parts[part])
            worst = (int64_t)i;
    }
    return (struct part_mean){llround(sum_ns / (double)MAX(adviser->model->active_ranks, 1)),
                              worst};
}

bool adviser_has_finding(const struct adviser *adviser, const char *kind)
{
    for (size_t i = 0; i < adviser->findings.count; i++) {
        if (!strcmp(adviser->findings.items[i].kind, kind))
            return true;
    }
    return false;
}
