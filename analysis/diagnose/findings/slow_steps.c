/* Reports steps that are slow on a rank and its peers alike: single ones, which are stalls, and
 * many in a row, which are a slowdown. */
#include "analysis/diagnose/findings/fault_finding.h"

static const char *remedy_for(const struct fault *fault)
{
    bool is_stall = fault->kind == FAULT_STALL;

    if (fault->work == WORK_TRANSFERS)
        return "Look for other traffic on the network at that time. 'collector bandwidth' shows "
               "each link's speed over the run.";
    if (fault->work == WORK_INPUT)
        return is_stall ? "Prefetch more, keep the loader's workers alive between epochs "
                          "(persistent_workers=True), and check the storage."
                        : "Check the storage, and whether the data has outgrown a cache.";
    if (fault->more_kernels > 0)
        return "If that is by design, as with more microbatches, there is nothing to fix. If not, "
               "'collector top --steps' shows which kernels were added.";
    if (fault->work == WORK_KERNELS && !fault->place.name)
        return "Check whether the batches were larger in those steps, and the GPUs' clock rates.";
    if (!fault->place.name && !fault->place.line)
        return "Check what the script and its hosts do at that time. Put ranges around its work, "
               "or trace it with --pytorch, to see which it is.";
    return is_stall ? "Do that work less often, or in the background."
                    : "Find what changed there at that step. 'collector top --steps' shows the "
                      "steps before and after it in detail.";
}

static const char *verb_for(const struct fault *fault)
{
    if (fault->more_kernels > 0)
        return " does more work";
    return fault->kind == FAULT_STALL ? " stalls" : " is slower";
}

static void add_slow_steps(struct adviser *adviser, const struct fault *fault)
{
    static const char *const subjects[] = {
        [WORK_KERNELS] = "the kernels take",
        [WORK_HOST] = "the work on the CPU takes",
        [WORK_INPUT] = "the wait for input data takes",
        [WORK_TRANSFERS] = "the transfers take",
    };
    const struct step_model *model = adviser->model;
    struct perf_finding *finding = fault_finding_add(adviser, fault, remedy_for(fault));
    bool is_network = fault->work == WORK_TRANSFERS && !communication_hides_waiting(adviser);

    if (is_network) {
        buffer_add_string(&finding->title, "Transfers are slower");
    } else {
        fault_finding_add_who(model, fault, &finding->title);
        buffer_add_string(&finding->title, verb_for(fault));
    }
    buffer_add_string(&finding->evidence, "On ");
    rank_list_add_text(&finding->evidence, &fault->ranks);
    buffer_printf(&finding->evidence, ", %s %s longer than in other steps", subjects[fault->work],
                  text_duration(fault_delay_ns(fault)).text);
    if ((fault->place.name || fault->place.line) && !fault->place.is_partial)
        buffer_add_char(&finding->evidence, ',');
    straggler_add_place(&model->report->trace, &fault->place, &finding->evidence);
    buffer_add_char(&finding->evidence, '.');
    if (fault->more_kernels > 0)
        buffer_printf(&finding->evidence,
                      " There are %.2f times as many kernels, which accounts for that.",
                      fault->more_kernels);
    /* More of the same work is no loss. */
    if (fault->more_kernels > 0 && !fault->place.name)
        finding->saving_ns = UNKNOWN;
    fault_finding_finish(adviser, fault, finding);
    if (is_network)
        buffer_add_string(&finding->evidence, " The trace does not single out a link.");
    else if (fault->work == WORK_TRANSFERS)
        buffer_add_string(&finding->evidence,
                          " The time may be a wait for ranks that are absent or unmatched.");
}

void find_stall(struct adviser *adviser)
{
    fault_finding_each(adviser, add_slow_steps);
}

void find_slowdown(struct adviser *adviser)
{
    fault_finding_each(adviser, add_slow_steps);
}
