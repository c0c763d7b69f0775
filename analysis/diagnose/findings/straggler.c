/* Reports the stragglers: a rank or a host that is late, a straggler that changes from step to
 * step, and ranks that were late only in trimmed steps. */
#include "analysis/diagnose/findings/fault_finding.h"

static const char *remedy_for(const struct fault *fault, enum straggler_cause cause)
{
    if (cause == CAUSE_THROTTLED)
        return "Check that GPU's cooling and power limit, or run without it.";
    if (cause == CAUSE_INPUT)
        return "Check that rank's shard of the data and its storage, and prefetch more.";
    if (fault->kind == FAULT_STRAGGLER && fault_follows_batches(fault))
        return "Give the ranks equal shares of the batch.";
    if (fault->place.allocates)
        return "CUDA's allocations take that time. " ALLOCATION_REMEDY;
    if (fault->place.is_copy)
        return "Compare the sizes of that rank's copies with its peers'. If they are equal, check "
               "its GPU's PCIe link and its NUMA binding.";
    if (fault->place.is_module || (cause == CAUSE_KERNELS && fault->place.name))
        return "Find why that part of the model has more to do on this rank: compare its input's "
               "shapes with the peers', and look for code that depends on the rank.";
    if (cause == CAUSE_KERNELS)
        return "Give the ranks equal shares of the batch. If they already have them, check that "
               "GPU and what else runs on it.";
    if (fault->place.name || fault->place.line)
        return "Spread that work over the ranks, or move it out of the step.";
    return "Check that rank's CPU binding, other processes on its host, and work that only it "
           "does, such as logging. Put ranges around its work to see which it is.";
}

/* Returns the row of a fault's rank, if its arrivals show the fault; or else NULL. */
static const struct straggler *arrivals_of(const struct stragglers *stragglers,
                                           const struct fault *fault)
{
    for (size_t i = 0; i < stragglers->list.count && fault->rank != UNKNOWN; i++) {
        if (stragglers->list.items[i].fault == fault && stragglers->list.items[i].in_group)
            return &stragglers->list.items[i];
    }
    return NULL;
}

static void add_culprit(struct adviser *adviser, const struct fault *fault)
{
    const struct step_model *model = adviser->model;
    const struct straggler *row = arrivals_of(adviser->stragglers, fault);
    size_t rank = (size_t)fault->ranks.items[0];
    struct perf_finding *finding = fault_finding_add(
        adviser, fault, remedy_for(fault, straggler_cause_of(model, fault, rank)));

    if (fault->rank == UNKNOWN) {
        buffer_printf(&finding->title, "The host %s", buffer_string(&finding->host));
        buffer_add_string(&finding->evidence, "Other ranks wait for its ");
        rank_list_add_text(&finding->evidence, &fault->ranks);
        buffer_add_string(&finding->evidence, ". Of each of those: ");
        finding->remedy = "Check what that host's ranks share: its CPUs, storage, cooling and "
                          "power, and other processes on it.";
    } else {
        fault_finding_add_who(model, fault, &finding->title);
        if (row && fault->timing.pattern == PATTERN_CONSTANT)
            buffer_printf(&finding->evidence, "It arrives last at %lld of %lld collectives, and ",
                          (long long)row->last, (long long)row->of);
        else
            buffer_add_string(&finding->evidence, "Other ranks wait for it, and ");
    }
    buffer_add_string(&finding->title, " is a straggler");
    straggler_describe(model, fault, rank, &finding->evidence);
    buffer_add_char(&finding->evidence, '.');
    if (fault->kind == FAULT_STRAGGLER && fault_follows_batches(fault))
        buffer_printf(&finding->evidence, " Its batches are %.1f times as large as theirs.",
                      fault->batch / fault->usual_batch);
    fault_finding_finish(adviser, fault, finding);
}

static void add_moving(struct adviser *adviser, const struct fault *fault)
{
    bool is_input = fault->work == WORK_INPUT;
    struct perf_finding *finding = fault_finding_add(
        adviser, fault,
        is_input ? "Prefetch more, to even out the time that batches take, and check the storage."
                 : "Look for uneven batches, for other processes on the hosts, and for pauses that "
                   "each rank takes by itself.");

    buffer_add_string(&finding->title, "The straggler changes from step to step");
    buffer_printf(&finding->evidence, "In %lld steps, one of %zu ranks %s %s longer than its peers",
                  (long long)fault->timing.count, fault->ranks.count,
                  is_input ? "waits for input data" : "works",
                  text_duration(fault->total_ns / (double)fault->timing.count).text);
    straggler_add_place(&adviser->model->report->trace, &fault->place, &finding->evidence);
    buffer_add_char(&finding->evidence, '.');
    fault_finding_finish(adviser, fault, finding);
}

static void add_split(struct adviser *adviser, const struct fault *fault)
{
    struct perf_finding *finding = fault_finding_add(
        adviser, fault,
        "Check what sets those ranks apart: their work, their data or their hardware.");

    buffer_add_string(&finding->title, "A part of the job is slower than the rest");
    buffer_add_string(&finding->evidence, "The others wait for ");
    rank_list_add_text(&finding->evidence, &fault->ranks);
    buffer_add_string(&finding->evidence, ". Of each of those: ");
    straggler_describe(adviser->model, fault, (size_t)fault->ranks.items[0], &finding->evidence);
    buffer_add_char(&finding->evidence, '.');
    fault_finding_finish(adviser, fault, finding);
}

static void add_straggler(struct adviser *adviser, const struct fault *fault)
{
    if (fault_moves(fault))
        add_moving(adviser, fault);
    else if (fault->kind == FAULT_SPLIT)
        add_split(adviser, fault);
    else
        add_culprit(adviser, fault);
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

    fault_finding_each(adviser, add_straggler);
    for (size_t i = 0; i < stragglers->list.count; i++) {
        const struct straggler *row = &stragglers->list.items[i];

        if (row->cause == CAUSE_TRIMMED && row->root_cause == row->rank &&
            trimmed++ < MAX_STRAGGLER_FINDINGS)
            add_trimmed(adviser, row);
    }
}
