/* Tells a pipeline's stages apart, and so which ranks do the same work. */
#include <stdlib.h>

#include "analysis/pace/model.h"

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

/* Messages before the first steady step may be the job's set-up. */
static bool is_steady_message(const struct model *model, const struct operation *operation)
{
    const struct joint *joint = &model->joints.items[operation->joint];
    const struct rank_step *step = steps_at(&model->ranks[operation->rank], operation->start_ns);

    return joint->op == OP_SEND && joint->src != joint->dst && step && model_is_steady(model, step);
}

static void find_sources(const struct model *model, struct place *places)
{
    for (size_t i = 0; i < model->rank_count; i++)
        places[i] = (struct place){-1, INT64_MAX, INT64_MAX, UINT32_MAX, -1, false, false};
    for (const struct operation *each = model->operations.items;
         each < ARRAY_END(model->operations); each++) {
        const struct joint *joint = &model->joints.items[each->joint];
        struct place *place = &places[each->rank];

        if (!is_steady_message(model, each))
            continue;
        place->has_messages = true;
        if (each->rank == joint->src) {
            place->sent_ns = MIN(place->sent_ns, each->start_ns);
        } else if (each->end_ns < place->received_ns) {
            place->received_ns = each->end_ns;
            place->source = joint->src;
        }
    }
    for (size_t i = 0; i < model->rank_count; i++)
        places[i].source = places[i].received_ns <= places[i].sent_ns ? places[i].source : -1;
}

/* A rank without messages is at the stage of its smallest group that has any. */
static void place_silent_ranks(struct model *model, struct place *places)
{
    for (const struct joint *joint = model->joints.items; joint < ARRAY_END(model->joints);
         joint++) {
        const struct operation *members = &model->operations.items[joint->first];
        int stage = -1;

        for (size_t i = 0; i < joint->count && joint_is_collective(joint); i++) {
            if (places[members[i].rank].has_messages)
                stage = MAX(stage, model->ranks[members[i].rank].stage);
        }
        for (size_t i = 0; i < joint->count && stage >= 0; i++) {
            struct place *place = &places[members[i].rank];

            if (!place->has_messages && joint->count < place->smallest_group) {
                place->smallest_group = joint->count;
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

    for (const struct operation *each = model->operations.items;
         each < ARRAY_END(model->operations); each++) {
        const struct joint *joint = &model->joints.items[each->joint];

        if (places[joint->src].source == joint->dst && is_steady_message(model, each))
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
           (model->ranks[rank].begins.count == model->ranks[other].begins.count ||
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

size_t stages_choose_peers(const struct model *model, size_t rank, size_t peers[MAX_PEERS])
{
    size_t first = count_up_to_stage(model, model->ranks[rank].stage - 1);
    size_t width = count_up_to_stage(model, model->ranks[rank].stage) - first;
    size_t found[MAX_CANDIDATES], all = 0, count = 0;

    for (size_t i = 0; i < MIN(width, MAX_CANDIDATES); i++) {
        size_t other = model->by_stage.items[first + i * width / MIN(width, MAX_CANDIDATES)].rank;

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
