/* Tells a pipeline's stages apart, and so which ranks do the same work. */
#include <stdlib.h>

#include "analysis/steps/model.h"
#include "base/median.h"

/* Peers have the same number of operations, or of kernels to within this part of it. */
#define KERNEL_COUNT_DIVISOR 20

/* Of a wider stage, so many ranks are tried as peers. A prime does not fall in step with the way
 * that ranks are laid out. */
#define MAX_CANDIDATES 251

struct place {
    int64_t source; /* the rank whose data it needs before it sends anything, or -1 */
    int64_t received_ns, sent_ns;
    uint32_t smallest_group; /* of those from which a rank without messages has had its stage */
    int depth;               /* how many sources lie behind it, or -1 */
    bool has_messages, is_walked;
};

static bool is_message(const struct joint *joint)
{
    return joint->op == OP_SEND && joint->src != joint->dst;
}

/* Messages before the first steady step may be the job's set-up. */
static bool is_steady(const struct model *model, const struct operation *operation)
{
    return steps_begun_by(model, operation->rank, operation->start_ns) >
           model->ranks[operation->rank].first_steady;
}

static void note_message(const struct joint *joint, const struct operation *end,
                         struct place *place)
{
    place->has_messages = true;
    if (end->rank == joint->src) {
        place->sent_ns = MIN(place->sent_ns, end->start_ns);
    } else if (end->end_ns < place->received_ns) {
        place->received_ns = end->end_ns;
        place->source = joint->src;
    }
}

static void find_sources(const struct model *model, struct place *places)
{
    struct joint joint;

    for (size_t i = 0; i < model->rank_count; i++)
        places[i] = (struct place){-1, INT64_MAX, INT64_MAX, UINT32_MAX, -1, false, false};
    for (size_t at = 0; model_has_joint(model, at, &joint); at++) {
        for (size_t i = 0; i < joint.count && is_message(&joint); i++) {
            struct operation end = model_operation(model, joint.first + i);

            if (is_steady(model, &end))
                note_message(&joint, &end, &places[end.rank]);
        }
    }
    for (size_t i = 0; i < model->rank_count; i++)
        places[i].source = places[i].received_ns <= places[i].sent_ns ? places[i].source : -1;
}

/* A rank without messages is at the stage of its smallest group that has any. */
static void place_silent_ranks(struct model *model, struct place *places)
{
    struct joint joint;
    bool any = false;

    for (size_t i = 0; i < model->rank_count; i++)
        any |= !places[i].has_messages;
    for (size_t at = 0; any && model_has_joint(model, at, &joint); at++) {
        if (!joint_is_collective(&joint))
            continue;
        const struct operation *members = model_members(model, &joint);
        int stage = -1;

        for (size_t i = 0; i < joint.count; i++) {
            if (places[members[i].rank].has_messages)
                stage = MAX(stage, model->ranks[members[i].rank].stage);
        }
        for (size_t i = 0; i < joint.count && stage >= 0; i++) {
            struct place *place = &places[members[i].rank];

            if (!place->has_messages && joint.count < place->smallest_group) {
                place->smallest_group = joint.count;
                model->ranks[members[i].rank].stage = stage;
            }
        }
    }
}

/* Data comes back up a pipeline, or its stages are equally wide. Other chains of messages link
 * ranks that do the same work. */
static bool is_pipeline(const struct model *model, const struct place *places)
{
    size_t first = 0, last = 0, all = 0;
    struct joint joint;

    for (size_t at = 0; model_has_joint(model, at, &joint); at++) {
        if (!is_message(&joint) || places[joint.src].source != joint.dst)
            continue;
        const struct operation *ends = model_members(model, &joint);

        if (is_steady(model, &ends[0]) || is_steady(model, &ends[1]))
            return true;
    }
    for (size_t i = 0; i < model->rank_count; i++) {
        first += places[i].has_messages && model->ranks[i].stage == 0;
        last += places[i].has_messages && model->ranks[i].stage == model->stage_count - 1;
        all += places[i].has_messages;
    }
    return first > 1 && first == last && all == first * (size_t)model->stage_count;
}

bool stages_are_peers(const struct model *model, size_t rank, size_t other)
{
    int64_t kernels = model->report->ranks[rank].kernels;
    int64_t others = model->report->ranks[other].kernels;

    return rank != other && model->ranks[rank].active && model->ranks[other].active &&
           model->ranks[rank].stage == model->ranks[other].stage &&
           (model->ranks[rank].operations == model->ranks[other].operations ||
            llabs(kernels - others) <= MAX(kernels, others) / KERNEL_COUNT_DIVISOR);
}

static int compare_stages(const void *left, const void *right)
{
    return COMPARE(((const struct staged_rank *)left)->stage,
                   ((const struct staged_rank *)right)->stage);
}

static int compare_staged_ranks(const void *left, const void *right)
{
    const struct staged_rank *a = left, *b = right;
    return a->stage != b->stage ? compare_stages(a, b) : COMPARE(a->rank, b->rank);
}

static bool sort_by_stage(struct model *model)
{
    for (size_t i = 0; i < model->rank_count; i++) {
        if (model->ranks[i].active &&
            !ARRAY_PUSH(model->by_stage, (struct staged_rank){model->ranks[i].stage, i}))
            return false;
    }
    ARRAY_SORT(model->by_stage, compare_staged_ranks);
    return true;
}

static size_t count_up_to_stage(const struct model *model, int stage)
{
    return array_count_up_to(model->by_stage.items, model->by_stage.count,
                             sizeof(struct staged_rank), &(struct staged_rank){.stage = stage},
                             compare_stages);
}

struct extent stages_extent(const struct model *model, int stage)
{
    size_t first = count_up_to_stage(model, stage - 1);

    return (struct extent){first, count_up_to_stage(model, stage) - first};
}

size_t stages_choose_peers(const struct model *model, size_t rank, size_t peers[MAX_PEERS])
{
    struct extent stage = stages_extent(model, model->ranks[rank].stage);
    size_t tried = MIN(stage.count, MAX_CANDIDATES);
    size_t found[MAX_CANDIDATES], all = 0, count = 0;

    for (size_t i = 0; i < tried; i++) {
        size_t other = model->by_stage.items[stage.first + i * stage.count / tried].rank;

        if (stages_are_peers(model, rank, other))
            found[all++] = other;
    }
    for (size_t i = 0; i < all && count < MAX_PEERS; i++) {
        if (i * MAX_PEERS >= count * all)
            peers[count++] = found[i];
    }
    return count;
}

/* Each rank is walked over once. One whose sources lead into a ring keeps no depth. */
static void find_depths(struct place *places, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int64_t at = (int64_t)i;
        int steps = 0;

        for (; at >= 0 && !places[at].is_walked; at = places[at].source, steps++)
            places[at].is_walked = true;
        if (at >= 0 && places[at].depth < 0)
            continue;
        int base = at < 0 ? -1 : places[at].depth;

        for (at = (int64_t)i; steps; at = places[at].source)
            places[at].depth = base + steps--;
    }
}

bool stages_find(struct model *model)
{
    struct place *places = calloc(model->rank_count + 1, sizeof(*places));

    if (!places)
        return false;
    find_sources(model, places);
    find_depths(places, model->rank_count);
    for (size_t i = 0; i < model->rank_count; i++) {
        model->ranks[i].stage = MAX(places[i].depth, 0);
        model->stage_count = MAX(model->stage_count, model->ranks[i].stage + 1);
    }
    if (model->stage_count > 1 && is_pipeline(model, places))
        place_silent_ranks(model, places);
    else
        model->stage_count = 1;
    free(places);
    for (size_t i = 0; i < model->rank_count && model->stage_count == 1; i++)
        model->ranks[i].stage = 0;
    if (!sort_by_stage(model))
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
