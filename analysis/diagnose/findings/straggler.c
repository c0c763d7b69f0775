/* Reports the stragglers that stragglers.h has found: those that are always late, a straggler that
 * changes from step to step, and those that were late only in trimmed steps. */
#include "analysis/diagnose/findings/adviser.h"

/* A rank with any other cause is not a root cause, or is left to add_trimmed(). */
static const char *const remedies[] = {
    [CAUSE_KERNELS] = "Give the ranks equal shares of the batch. If they already have them, check "
                      "that GPU and what else runs on it.",
    [CAUSE_THROTTLED] = "Check that GPU's cooling and power limit, or run without it.",
    [CAUSE_INPUT] = "Check that rank's shard of the data and its storage, and prefetch more.",
    [CAUSE_RANGE] = "Spread the work of that range over the ranks, or move it out of the step.",
    [CAUSE_HOST] = "Check that rank's CPU binding, other processes on its host, and work that only "
                   "it does, such as logging. Put ranges around its work to see which it is.",
};

static void add_constant(struct adviser *adviser, const struct straggler *row)
{
    const struct trace *trace = &adviser->model->report->trace;
    const char *host = trace_host_of(trace, row->rank), *detail = trace_name(trace, row->detail);
    struct perf_finding *finding = finding_add(adviser, UNKNOWN, row->rank, remedies[row->cause]);

    finding->start_ns = row->start_ns;
    buffer_printf(&finding->title, "Rank %u", row->rank);
    if (host)
        buffer_printf(&finding->title, " on %s", host);
    buffer_add_string(&finding->title, " is a straggler");
    if (row->in_group)
        buffer_printf(&finding->evidence, "It arrives last at %lld of %lld collectives, and %s.",
                      (long long)row->last, (long long)row->of, detail);
    else
        buffer_printf(&finding->evidence, "Other ranks wait for it, and %s.", detail);

    /* all_fixed points at is_culprit, so for now it fixes all but this rank. */
    adviser->scratch[row->rank] = true;
    adviser->is_culprit[row->rank] = false;
    finding_weigh_fault(adviser, finding, &(struct what_if){.fixed = adviser->scratch},
                        &adviser->all_fixed);
    adviser->scratch[row->rank] = false;
    adviser->is_culprit[row->rank] = true;
}

static void add_moving(struct adviser *adviser, const struct straggler *row)
{
    int64_t cost_ns = row->cost_ns / (int64_t)model_detailed_steps(adviser->model);
    struct perf_finding *finding =
        finding_add(adviser, MIN(cost_ns, adviser->model->step_ns), row->rank,
                    "Look for uneven batches, and for pauses that each rank takes by itself, such "
                    "as garbage collection.");

    finding->start_ns = row->start_ns;
    buffer_add_string(&finding->title, "The straggler changes from step to step");
    buffer_printf(&finding->evidence,
                  "%lld of %lld collectives were held up by one of %lld ranks, for %s in total.",
                  (long long)row->last, (long long)row->of,
                  (long long)adviser->stragglers->moving_ranks,
                  text_duration((double)row->cost_ns).text);
}

static void add_trimmed(struct adviser *adviser, const struct straggler *row)
{
    struct perf_finding *finding =
        finding_add(adviser, UNKNOWN, row->rank,
                    "If it happens again, run 'collector capture' to record the cause.");

    finding->start_ns = row->start_ns;
    buffer_printf(&finding->title, "Rank %u was a straggler in steps whose detail was trimmed",
                  row->rank);
    buffer_printf(&finding->evidence, "It arrived last at the collectives: %s.",
                  trace_name(&adviser->model->report->trace, row->detail));
}

void find_straggler(struct adviser *adviser)
{
    const struct stragglers *stragglers = adviser->stragglers;
    size_t trimmed = 0;

    for (size_t i = 0; i < adviser->culprit_count; i++)
        add_constant(adviser, adviser->culprits[i]);
    if (stragglers->moving.cost_ns)
        add_moving(adviser, &stragglers->moving);
    for (size_t i = 0; i < stragglers->list.count; i++) {
        const struct straggler *row = &stragglers->list.items[i];

        if (row->cause == CAUSE_TRIMMED && row->root_cause == row->rank &&
            trimmed++ < MAX_STRAGGLER_FINDINGS)
            add_trimmed(adviser, row);
    }
}
