/* Reports GPUs that were throttled for over 5% of the steady steps. The saving is the compute time
 * that the lower clock rate cost the GPU that was throttled longest. */
#include <math.h>

#include "analysis/diagnose/findings/adviser.h"

void find_throttling(struct adviser *adviser)
{
    const struct step_model *model = adviser->model;
    const struct rank_model *worst = model->ranks;
    double span_ns = (double)model->step_ns * (double)model_steady_steps(model);
    int count = 0;

    for (size_t i = 0; i < model->rank_count; i++) {
        count += (double)model->ranks[i].throttled_ns > span_ns / WORTH_DIVISOR;
        if (model->ranks[i].throttled_ns > worst->throttled_ns)
            worst = &model->ranks[i];
    }
    if (!count || span_ns <= 0)
        return;
    double share = fmin((double)worst->throttled_ns / span_ns, 1);
    double compute_ns = (double)(worst->parts[PART_COMPUTE] + worst->parts[PART_OVERLAP]);
    struct perf_finding *finding = finding_add(
        adviser, worst->lost_speed > 0 ? llround(compute_ns * share * worst->lost_speed) : UNKNOWN,
        worst - model->ranks,
        "Check the cooling and the power limit (nvidia-smi -q -d PERFORMANCE).");

    buffer_printf(&finding->title,
                  count == 1 ? "The GPU of %d rank is throttled"
                             : "The GPUs of %d ranks are throttled",
                  count);
    buffer_printf(
        &finding->evidence,
        "Rank %td runs with %s for %.0f%% of the time, at %.0f%% of its highest clock rate.",
        worst - model->ranks, trace_name(&model->report->trace, worst->throttled_by), 100 * share,
        100 * (1 - worst->lost_speed));
}
