/* Reports communication that no compute overlaps. Small transfers, remote fetches and all other
 * transfers each have their own finding, since each has its own remedy. */
#include "analysis/diagnose/findings/adviser.h"

/* How many small transfers a rank must have: in a step, or in a trace that has no steps. */
#define MANY_SMALL_IN_STEP 50
#define MANY_SMALL_IN_ALL 1000

/* Returns what it would save, with all faults fixed, if these FREE_* transfers took no time. */
static int64_t saving_without(struct adviser *adviser, unsigned transfers)
{
    struct what_if change = adviser->all_fixed;

    change.instant = transfers;
    return MAX(adviser->all_fixed_ns - replay_predict(adviser->replay, &change), 0);
}

/* Trimmed steps have lost the kernels that may have overlapped NCCL's transfers. */
static bool overlap_is_unknown(const struct step_model *model)
{
    return model->has_nccl && model->trimmed_steps && !model->first_detailed;
}

/* Returns the small transfers of one rank in one step if they are many, and else 0. */
static double many_small(const struct step_model *model)
{
    double rank_steps = (double)MAX(model->active_ranks, 1) * (double)model_detailed_steps(model);
    double count = (double)model->small_operations / rank_steps;

    int many = model->step_source ? MANY_SMALL_IN_STEP : MANY_SMALL_IN_ALL;

    return count >= many ? count : 0;
}

void find_small_messages(struct adviser *adviser)
{
    if (overlap_is_unknown(adviser->model) || !many_small(adviser->model))
        return;
    struct perf_finding *finding =
        finding_add(adviser, saving_without(adviser, INSTANT_SMALL), UNKNOWN,
                    "Combine them into fewer, larger ones, such as larger gradient buckets.");

    buffer_add_string(&finding->title, "The job makes many small transfers");
    buffer_printf(
        &finding->evidence, "The average rank takes part in %.0f transfers of %s or less%s.",
        many_small(adviser->model), text_bytes(SMALL_TRANSFER_BYTES).text, adviser->per_step);
}

void find_exposed_communication(struct adviser *adviser)
{
    if (overlap_is_unknown(adviser->model))
        return;
    struct part_mean exposed = adviser_mean(adviser, PART_EXPOSED);
    unsigned transfers = INSTANT_OTHERS | (many_small(adviser->model) ? 0 : INSTANT_SMALL);
    /* Without matched transfers there is nothing to replay. */
    int64_t saving_ns = adviser->model->transfers->count
                            ? saving_without(adviser, transfers)
                            : exposed.ns - adviser_mean(adviser, PART_FETCH).ns;
    /* Overlap cannot hide more communication than there is compute to hide it behind. */
    int64_t most_ns = MIN(adviser_mean(adviser, PART_COMPUTE).ns, exposed.ns);
    struct perf_finding *finding = finding_add(
        adviser, MIN(saving_ns, most_ns), exposed.worst_rank,
        "Start transfers earlier and asynchronously, so that compute overlaps them, or send less.");

    buffer_add_string(&finding->title, "Communication is not overlapped with compute");
    buffer_printf(&finding->evidence,
                  "The average rank spends %s%s on transfers while it computes nothing.",
                  text_duration((double)exposed.ns).text, adviser->per_step);
}

void find_remote_fetch(struct adviser *adviser)
{
    struct part_mean stalled = adviser_mean(adviser, PART_FETCH);
    /* The cost of a slow link belongs to that link's finding. */
    int64_t saving_ns =
        adviser->slow_hosts.count ? saving_without(adviser, INSTANT_FETCHES) : stalled.ns;
    struct perf_finding *finding =
        finding_add(adviser, saving_ns, stalled.worst_rank,
                    "Prefetch the data, or keep it on the rank that reads it.");

    buffer_add_string(&finding->title, "Ranks stall on remote fetches");
    buffer_printf(&finding->evidence,
                  "The average rank spends %s%s on fetches while it computes nothing.",
                  text_duration((double)stalled.ns).text, adviser->per_step);
}
