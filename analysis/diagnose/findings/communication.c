/* Reports communication that no compute overlaps. Small transfers, remote fetches and all other
 * transfers each have their own finding, since each has its own remedy. */
#include "analysis/diagnose/findings/adviser.h"
#include "analysis/diagnose/findings/blind_spots.h"

/* How many small transfers a rank must have: in a step, or in a trace that has no steps. */
#define MANY_SMALL_IN_STEP 50
#define MANY_SMALL_IN_ALL 1000

/* A rough estimate is a finding only if it is over a tenth of a step. */
#define ROUGH_DIVISOR 10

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

/* Returns the operation in whose transfers the rank was held up longest, or OP_NONE. */
static enum op heaviest_op(const struct step_model *model, const struct rank_model *rank)
{
    double sums_ns[OP_COUNT] = {0};
    enum op heaviest = OP_NONE;
    bool is_steady = false;
    size_t steps = 0;

    for (size_t at = 0; at < rank->points.count; at++) {
        struct rank_point point = model_point(model, rank, at);

        if (point.kind == POINT_STEP_BEGIN && steps < rank->steps.count)
            is_steady = model_rank_step(model, rank, steps++).is_steady;
        if (!is_steady || !point_is_end(&point) || point.hidden)
            continue;
        struct rank_op operation = model_op(model, point.index);
        enum op op = model_transfer(model, operation.transfer).op;

        sums_ns[op] += (double)operation.transfer_ns;
        if (sums_ns[op] > sums_ns[heaviest])
            heaviest = op;
    }
    return heaviest;
}

/* Whether the trace would have the rank's compute, if it computed during a transfer. */
static bool shows_compute(const struct rank_model *rank)
{
    if (rank->has_kernels)
        return true;
    if (rank->uses_gpu)
        return false;
    return !model_uses_operators(rank) || rank->parts[PART_COMPUTE] || rank->parts[PART_OVERLAP];
}

bool communication_hides_waiting(const struct adviser *adviser)
{
    return !adviser->model->transfers->count || blind_spots_lack_ranks(adviser->model) ||
           adviser_mean(adviser, PART_UNMATCHED).ns > adviser_mean(adviser, PART_EXPOSED).ns / 2;
}

static void add_unmatched(struct adviser *adviser, int64_t exposed_ns)
{
    struct perf_finding *finding = finding_add(
        adviser, exposed_ns - adviser_mean(adviser, PART_FETCH).ns, UNKNOWN,
        "Record all ranks over the same steps, to tell a slow transfer from a late partner. If "
        "none is late, start transfers earlier, so that compute overlaps them, or send less.");

    buffer_add_string(&finding->title, "Ranks communicate, or wait for others, without computing");
    buffer_printf(&finding->evidence,
                  "The average rank spends %s%s in communication while it computes nothing. The "
                  "trace cannot show how much of that is waiting for other ranks.",
                  text_duration((double)exposed_ns).text, adviser->per_step);
}

/* Returns the time in which the ranks only communicated because the host had launched no kernel, if
 * a finding has that time already and the replay still counts it. */
static int64_t waiting_for_host(const struct adviser *adviser)
{
    if (adviser->all_fixed.fast_launches)
        return 0;
    if (!adviser->model->has_launches || (!adviser_has_finding(adviser, "host_bound") &&
                                          !adviser_has_finding(adviser, "launch_bound")))
        return 0;
    int64_t gaps_ns =
        adviser_mean(adviser, PART_HOST).ns + adviser_mean(adviser, PART_LAUNCH_GAP).ns;

    return MAX(gaps_ns - adviser_mean(adviser, PART_IDLE).ns, 0) +
           adviser_mean(adviser, PART_STARVED).ns;
}

void find_exposed_communication(struct adviser *adviser)
{
    const struct step_model *model = adviser->model;
    struct part_mean exposed = adviser_mean(adviser, PART_EXPOSED);

    if (overlap_is_unknown(model) || model->is_horovod || exposed.worst_rank == UNKNOWN)
        return;
    if (communication_hides_waiting(adviser)) {
        if (shows_compute(&model->ranks[exposed.worst_rank]))
            add_unmatched(adviser, exposed.ns);
        return;
    }
    unsigned transfers = INSTANT_OTHERS | (many_small(model) ? 0 : INSTANT_SMALL);
    /* It can exceed the exposed time, since other ranks wait for a transfer too. */
    int64_t saving_ns = saving_without(adviser, transfers) - waiting_for_host(adviser);
    int64_t compute_ns = adviser_mean(adviser, PART_COMPUTE).ns;

    /* What a mended link would leave is a guess. And without a GPU, a transfer's time includes the
     * wait of the library's threads for a core. */
    bool is_rough = adviser->slow_hosts.count || !model->ranks[exposed.worst_rank].has_kernels;

    if (is_rough && saving_ns <= model->step_ns / ROUGH_DIVISOR)
        return;
    struct perf_finding *finding = finding_add(
        adviser, saving_ns, UNKNOWN,
        "Start transfers earlier and asynchronously, so that compute overlaps them, or send less.");

    if (finding == &adviser->dropped)
        return;
    enum op op = heaviest_op(model, &model->ranks[exposed.worst_rank]);

    buffer_add_string(&finding->title, saving_ns > model->step_ns / 2
                                           ? "The job is mostly communication"
                                           : "Communication is not overlapped with compute");
    buffer_printf(&finding->evidence,
                  "The average rank spends %s%s on transfers while it computes nothing.",
                  text_duration((double)exposed.ns).text, adviser->per_step);
    if (adviser->slow_hosts.count)
        buffer_add_string(&finding->evidence,
                          " The saving assumes that the slow links have been fixed first.");
    if (op != OP_NONE) {
        buffer_add_string(&finding->where, op_name(op));
        buffer_printf(&finding->evidence, " The operation that takes most is %s.", op_name(op));
    }
    if (saving_ns > compute_ns) {
        buffer_printf(&finding->evidence,
                      " Overlap alone could save at most %s, since that is all the compute that no "
                      "transfer overlaps yet.",
                      text_duration((double)compute_ns).text);
        finding->remedy = "Send less for the same work: use a larger batch, gradient accumulation "
                          "or a narrower type, or keep the busiest group within a host. Check the "
                          "network's speed with 'collector bandwidth --baseline'.";
    }
}

void find_remote_fetch(struct adviser *adviser)
{
    struct part_mean stalled = adviser_mean(adviser, PART_FETCH);
    /* The cost of a slow link belongs to that link's finding. */
    int64_t saving_ns =
        adviser->slow_hosts.count ? saving_without(adviser, INSTANT_FETCHES) : stalled.ns;
    struct perf_finding *finding = finding_add(
        adviser, saving_ns, UNKNOWN, "Prefetch the data, or keep it on the rank that reads it.");

    buffer_add_string(&finding->title, "Ranks stall on remote fetches");
    buffer_printf(&finding->evidence,
                  "The average rank spends %s%s on fetches while it computes nothing.",
                  text_duration((double)stalled.ns).text, adviser->per_step);
}
