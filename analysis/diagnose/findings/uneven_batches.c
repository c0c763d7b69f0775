/* Reports work that changes with the data, so that each step waits for a different rank. */
#include "analysis/diagnose/findings/fault_finding.h"

static void add_uneven_batches(struct adviser *adviser, const struct fault *fault)
{
    /* Without a GPU, ranks that compete for cores look the same. */
    bool may_be_cores = fault->work == WORK_HOST && !fault_follows_batches(fault);
    struct perf_finding *finding = fault_finding_add(
        adviser, fault,
        may_be_cores ? "Check that each rank has cores of its own. If so, give the ranks equal "
                       "work, for example by grouping sequences by length."
                     : "Give the ranks and microbatches equal work: group sequences by length, or "
                       "pack them so that the sums of their squared lengths are equal.");

    buffer_add_string(&finding->title,
                      may_be_cores ? "The ranks' work is uneven" : "The ranks' batches are uneven");
    buffer_printf(&finding->evidence,
                  "The slowest rank changes from step to step, and works %s longer than its peers",
                  text_duration(fault->total_ns / (double)fault->timing.count).text);
    straggler_add_place(&adviser->model->report->trace, &fault->place, &finding->evidence);
    buffer_add_char(&finding->evidence, '.');
    if (fault_follows_batches(fault))
        buffer_printf(&finding->evidence, " The slow ranks' batches are %.1f times as large.",
                      fault->batch / fault->usual_batch);
    else if (may_be_cores)
        buffer_add_string(&finding->evidence, " The trace does not show whether the data is the "
                                              "cause, or other load on the CPUs.");
    else
        buffer_add_string(&finding->evidence,
                          " The trace does not show larger batches on the slow ranks, so this is "
                          "inferred from the times.");
    fault_finding_finish(adviser, fault, finding);
}

void find_uneven_batches(struct adviser *adviser)
{
    fault_finding_each(adviser, add_uneven_batches);
}
