/* Reports GPUs that were throttled for over 5% of the steady steps. The saving is the compute time
 * that the lower clock rate cost the GPU that was throttled longest. If that makes its rank a
 * straggler, this is the straggler's finding too. */
#include <math.h>

#include "analysis/diagnose/findings/fault_finding.h"

static double throttled_share(const struct step_model *model, const struct rank_model *rank)
{
    double span_ns = (double)model->step_ns * (double)model_steady_steps(model);

    return span_ns > 0 ? fmin((double)rank->throttled_ns / span_ns, 1) : 0;
}

/* Returns the compute time that a rank loses in a step, or UNKNOWN. */
static int64_t lost_ns(const struct step_model *model, const struct rank_model *rank)
{
    double compute_ns = (double)(rank->parts[PART_COMPUTE] + rank->parts[PART_OVERLAP]);

    if (rank->lost_speed <= 0)
        return UNKNOWN;
    return llround(compute_ns * throttled_share(model, rank) * rank->lost_speed);
}

bool throttling_explains(const struct step_model *model, const struct fault *fault)
{
    if (fault->rank == UNKNOWN ||
        straggler_cause_of(model, fault, (size_t)fault->rank) != CAUSE_THROTTLED)
        return false;
    int64_t ns = lost_ns(model, &model->ranks[fault->rank]);

    return ns == UNKNOWN || ns > fault->saving_ns / 2;
}

#define REMEDY "Check the cooling and the power limit (nvidia-smi -q -d PERFORMANCE)."

static void describe(const struct step_model *model, const struct rank_model *rank,
                     struct buffer *out)
{
    buffer_printf(
        out, "Rank %td runs with %s for %.0f%% of the time, at %.0f%% of its highest clock rate.",
        rank - model->ranks, trace_name(&model->report->trace, rank->throttled_by),
        100 * throttled_share(model, rank), 100 * (1 - rank->lost_speed));
}

static void add_straggler(struct adviser *adviser, const struct fault *fault)
{
    const struct rank_model *rank = &adviser->model->ranks[fault->rank];
    int64_t ns = lost_ns(adviser->model, rank);
    struct fault explained = *fault;

    if (ns != UNKNOWN && ns < fault->saving_ns) {
        explained.saving_ns = ns;
        explained.in_step_ns =
            llround((double)fault->in_step_ns * (double)ns / (double)fault->saving_ns);
    }
    struct perf_finding *finding = fault_finding_add(adviser, &explained, REMEDY);

    fault_finding_add_who(adviser->model, fault, &finding->title);
    buffer_add_string(&finding->title, " is slowed by a throttled GPU");
    describe(adviser->model, rank, &finding->evidence);
    buffer_add_string(&finding->evidence, " Other ranks wait for it.");
    fault_finding_finish(adviser, &explained, finding);
}

void find_throttling(struct adviser *adviser)
{
    const struct step_model *model = adviser->model;
    const struct rank_model *worst = model->ranks;
    size_t before = adviser->findings.count, count = 0;

    fault_finding_each(adviser, add_straggler);
    for (size_t i = 0; i < model->rank_count; i++) {
        count += throttled_share(model, &model->ranks[i]) > 1.0 / WORTH_DIVISOR;
        if (model->ranks[i].throttled_ns > worst->throttled_ns)
            worst = &model->ranks[i];
    }
    if (count <= adviser->findings.count - before)
        return;
    struct perf_finding *finding =
        finding_add(adviser, lost_ns(model, worst), worst - model->ranks, REMEDY);

    buffer_printf(&finding->title,
                  count == 1 ? "The GPU of %zu rank is throttled"
                             : "The GPUs of %zu ranks are throttled",
                  count);
    describe(model, worst, &finding->evidence);
}
