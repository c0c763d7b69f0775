/* Reports the time that a job loses to checkpoints, and to Python's garbage collector. */
#include "analysis/diagnose/findings/fault_finding.h"

static void add_pause(struct adviser *adviser, const struct fault *fault, const char *what,
                      const char *remedy)
{
    const struct step_model *model = adviser->model;
    struct perf_finding *finding = fault_finding_add(adviser, fault, remedy);

    fault_finding_add_who(model, fault, &finding->title);
    buffer_printf(&finding->title, " pauses for %s", what);
    buffer_printf(&finding->evidence,
                  model->ranks[fault->ranks.items[0]].has_kernels
                      ? "In a step with such a pause, the GPU is idle for %s"
                      : "A step with such a pause spends %s",
                  text_duration(fault_delay_ns(fault)).text);
    straggler_add_place(&model->report->trace, &fault->place, &finding->evidence);
    if (model->active_ranks > 1) {
        buffer_add_string(&finding->evidence, ", on ");
        rank_list_add_text(&finding->evidence, &fault->ranks);
    }
    buffer_add_char(&finding->evidence, '.');
    fault_finding_finish(adviser, fault, finding);
}

static void add_checkpoint(struct adviser *adviser, const struct fault *fault)
{
    add_pause(adviser, fault, "a checkpoint",
              fault->rank == UNKNOWN
                  ? "Save in the background (torch.distributed.checkpoint.async_save), to faster "
                    "storage, or less often."
                  : "Let each rank save its own shard, in the background "
                    "(torch.distributed.checkpoint.async_save), or save less often.");
}

static void add_garbage_collection(struct adviser *adviser, const struct fault *fault)
{
    add_pause(adviser, fault, "garbage collection",
              "Call gc.freeze() once the model and the data are loaded. Then call gc.disable(), "
              "and collect rarely and in the same step on all ranks.");
}

void find_checkpoint(struct adviser *adviser)
{
    fault_finding_each(adviser, add_checkpoint);
}

void find_garbage_collection(struct adviser *adviser)
{
    fault_finding_each(adviser, add_garbage_collection);
}
