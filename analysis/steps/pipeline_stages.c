/* Infers the stages of a pipeline from its messages, and from those which ranks are peers. A rank
 * that receives from another before it sends anything is one stage after that rank. */
#include "analysis/steps/pipeline_stages.h"

#include <stdlib.h>

#include "base/median.h"

/* Peers have the same number of operations, or the same number of kernels to within 5%. */
#define KERNEL_COUNT_DIVISOR 20

/* At most this many ranks of a stage are tried as peers. It is a prime, so that the sample does not
 * line up with the layout of the ranks. */
#define MAX_CANDIDATES 251

/* What one rank's messages tell about its stage. */
struct stage_clues {
    int64_t source; /* the rank that it receives from before it sends anything, or -1 */
    int64_t received_ns, sent_ns; /* its first of each */
    uint32_t smallest_group;      /* without messages: the size of the group that gave its stage */
    int depth;                    /* the length of its chain of sources, or -1 */
    bool has_messages, is_walked;
};

static bool is_message(const struct graph_transfer *transfer)
{
    return transfer->op == OP_SEND && transfer->src != transfer->dst;
}

/* Whether the operation begins in or after its rank's first steady step. Earlier messages may
 * belong to the job's setup. */
static bool is_steady(const struct step_model *model, const struct rank_op *operation)
{
    return steps_begun_by(model, operation->rank, operation->start_ns) >
           model->ranks[operation->rank].first_steady;
}

/* Finds each rank's source from its first messages in the steady steps. */
static void find_sources(const struct step_model *model, struct stage_clues *clues)
{
    struct graph_transfer transfer;

    for (size_t i = 0; i < model->rank_count; i++)
        clues[i] = (struct stage_clues){-1, INT64_MAX, INT64_MAX, UINT32_MAX, .depth = -1};
    for (size_t at = 0; model_has_transfer(model, at, &transfer); at++) {
        for (size_t i = 0; i < transfer.count && is_message(&transfer); i++) {
            struct rank_op end = model_op(model, transfer.first + i);
            struct rank_op other = model_op(model, transfer.first + !i);
            struct stage_clues *own = &clues[end.rank];
            /* A step that begins with its forward pass does so after the receive that feeds it. */
            bool feeds_steady = end.rank == transfer.dst && is_steady(model, &other);

            if (!is_steady(model, &end) && !feeds_steady)
                continue;
            own->has_messages = true;
            if (end.rank == transfer.src) {
                own->sent_ns = MIN(own->sent_ns, end.start_ns);
            } else if (end.end_ns < own->received_ns) {
                own->received_ns = end.end_ns;
                own->source = transfer.src;
            }
        }
    }
    for (size_t i = 0; i < model->rank_count; i++)
        clues[i].source = clues[i].received_ns <= clues[i].sent_ns ? clues[i].source : -1;
}

/* Gives a rank without messages, such as a tensor-parallel partner, the stage of its smallest group
 * in which some rank has messages. */
static void assign_silent_ranks(struct step_model *model, struct stage_clues *clues)
{
    struct graph_transfer transfer;
    bool any = false;

    for (size_t i = 0; i < model->rank_count; i++)
        any |= !clues[i].has_messages;
    for (size_t at = 0; any && model_has_transfer(model, at, &transfer); at++) {
        if (!is_collective(&transfer))
            continue;
        const struct rank_op *members = model_members(model, &transfer);
        int stage = -1;

        for (size_t i = 0; i < transfer.count; i++) {
            if (clues[members[i].rank].has_messages)
                stage = MAX(stage, model->ranks[members[i].rank].stage);
        }
        for (size_t i = 0; i < transfer.count && stage >= 0; i++) {
            struct stage_clues *own = &clues[members[i].rank];

            if (!own->has_messages && transfer.count < own->smallest_group) {
                own->smallest_group = transfer.count;
                model->ranks[members[i].rank].stage = stage;
            }
        }
    }
}

/* A chain of messages is a pipeline if data also flows back, as gradients do, or if its stages are
 * equally wide and have several ranks. Other chains join ranks that do the same work. */
static bool is_pipeline(const struct step_model *model, const struct stage_clues *clues)
{
    size_t first = 0, last = 0, all = 0;
    struct graph_transfer transfer;

    for (size_t at = 0; model_has_transfer(model, at, &transfer); at++) {
        if (!is_message(&transfer) || clues[transfer.src].source != transfer.dst)
            continue;
        const struct rank_op *ends = model_members(model, &transfer);

        if (is_steady(model, &ends[0]) || is_steady(model, &ends[1]))
            return true;
    }
    for (size_t i = 0; i < model->rank_count; i++) {
        first += clues[i].has_messages && model->ranks[i].stage == 0;
        last += clues[i].has_messages && model->ranks[i].stage == model->stage_count - 1;
        all += clues[i].has_messages;
    }
    return first > 1 && first == last && all == first * (size_t)model->stage_count;
}

bool stages_are_peers(const struct step_model *model, size_t rank, size_t other)
{
    int64_t kernels = model->report->ranks[rank].kernels;
    int64_t others = model->report->ranks[other].kernels;

    return rank != other && model->ranks[rank].active && model->ranks[other].active &&
           model->ranks[rank].stage == model->ranks[other].stage &&
           (model->ranks[rank].operations == model->ranks[other].operations ||
            llabs(kernels - others) <= MAX(kernels, others) / KERNEL_COUNT_DIVISOR);
}

size_t stages_choose_peers(const struct step_model *model, size_t rank, size_t peers[MAX_PEERS])
{
    const struct rank_list *stage = &model->stages[model->ranks[rank].stage].ranks;
    size_t tried = MIN(stage->count, MAX_CANDIDATES);
    size_t found[MAX_CANDIDATES], all = 0, count = 0;

    for (size_t i = 0; i < tried; i++) {
        size_t other = (size_t)stage->items[i * stage->count / tried];

        if (stages_are_peers(model, rank, other))
            found[all++] = other;
    }
    for (size_t i = 0; i < all && count < MAX_PEERS; i++) {
        if (i * MAX_PEERS >= count * all)
            peers[count++] = found[i];
    }
    return count;
}

/* Sets each rank's depth, visiting each only once. A rank whose chain of sources leads into a ring
 * keeps the depth -1. */
static void find_depths(struct stage_clues *clues, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int64_t at = (int64_t)i;
        int steps = 0;

        for (; at >= 0 && !clues[at].is_walked; at = clues[at].source, steps++)
            clues[at].is_walked = true;
        if (at >= 0 && clues[at].depth < 0)
            continue;
        int base = at < 0 ? -1 : clues[at].depth;

        for (at = (int64_t)i; steps; at = clues[at].source)
            clues[at].depth = base + steps--;
    }
}

bool stages_count_idle(const struct rank_model *rank)
{
    return !rank->has_kernels && model_uses_operators(rank);
}

static int64_t stage_work_of(const struct rank_model *rank)
{
    if (stages_count_idle(rank))
        return rank->parts[PART_WORK];
    return rank->parts[PART_COMPUTE] + rank->parts[PART_OVERLAP];
}

bool stages_measure(struct step_model *model, const int64_t *delays_ns)
{
    int64_t *works = calloc(model->rank_count + 1, sizeof(*works));

    model->stage_work_ns = 0;
    for (int number = 0; works && number < model->stage_count; number++) {
        struct pipeline_stage *stage = &model->stages[number];

        for (size_t i = 0; i < stage->ranks.count; i++) {
            int rank = stage->ranks.items[i];

            works[i] =
                MAX(stage_work_of(&model->ranks[rank]) - (delays_ns ? delays_ns[rank] : 0), 0);
        }
        stage->work_ns = median_of(works, stage->ranks.count);
        model->stage_work_ns += stage->work_ns / model->stage_count;
    }
    bool ok = works;

    free(works);
    return ok;
}

int stages_heaviest(const struct step_model *model)
{
    int heaviest = 0;

    for (int stage = 1; stage < model->stage_count; stage++) {
        if (model->stages[stage].work_ns > model->stages[heaviest].work_ns)
            heaviest = stage;
    }
    return heaviest;
}

/* Lists each stage's active ranks, and measures its work. */
static bool fill_stages(struct step_model *model)
{
    model->stages = calloc((size_t)model->stage_count, sizeof(*model->stages));
    bool ok = model->stages;

    for (size_t i = 0; ok && i < model->rank_count; i++)
        ok = !model->ranks[i].active ||
             ARRAY_PUSH(model->stages[model->ranks[i].stage].ranks, (int)i);
    return ok && stages_measure(model, NULL);
}

bool stages_find(struct step_model *model)
{
    struct stage_clues *clues = calloc(model->rank_count + 1, sizeof(*clues));

    if (!clues)
        return false;
    find_sources(model, clues);
    find_depths(clues, model->rank_count);
    for (size_t i = 0; i < model->rank_count; i++) {
        model->ranks[i].stage = MAX(clues[i].depth, 0);
        model->stage_count = MAX(model->stage_count, model->ranks[i].stage + 1);
    }
    if (model->stage_count > 1 && is_pipeline(model, clues))
        assign_silent_ranks(model, clues);
    else
        model->stage_count = 1;
    free(clues);
    for (size_t i = 0; i < model->rank_count && model->stage_count == 1; i++)
        model->ranks[i].stage = 0;
    if (!fill_stages(model))
        return false;
    for (size_t i = 0; i < model->rank_count; i++) {
        size_t peers[MAX_PEERS], count = stages_choose_peers(model, i, peers);
        int64_t works[MAX_PEERS];

        for (size_t peer = 0; peer < count; peer++)
            works[peer] = model->ranks[peers[peer]].parts[PART_WORK];
        model->ranks[i].usual_work_ns = count ? median_of(works, count) : UNKNOWN;
    }
    return true;
}
