#include "merge/repair/group_search.h"

#include <math.h>
#include <stdlib.h>

#include "base/hash.h"

/* A library's group is sought among the ranks this close to its leader, and among the rest only if
 * it reaches half as far. Otherwise many small groups would take quadratic time. */
#define NEAR_RANKS 128

static bool share_a_device(const struct list_entry *a, const struct list_entry *b)
{
    return a->rank == b->rank && a->device == b->device;
}

/* Whether a list may hold operations of several groups. A stream or a communicator serves one
 * group, but the ranges of Gloo and similar libraries serve all. */
static bool may_mix_groups(const struct grouping *state, const struct comm_list *op_list)
{
    return op_list->first.library != LIBRARY_NCCL && !op_list->first.attrs.handle &&
           !grouping_source_of(state, op_list)->only_world && state->import->trace->ranks.count > 2;
}

/* The search for one leader's group, in a channel without one. */
struct group_search {
    struct grouping *state;
    struct entry_range channel;
    struct leader_turn turn;
    enum pairing_basis basis;
    bool is_in_world; /* the traces list no other group that it could be */
};

static int compare_rank(const void *entry, const void *rank)
{
    return ((const struct list_entry *)entry)->rank < *(const uint64_t *)rank ? -1 : 1;
}

/* The part of a channel that belongs to the ranks from `first` to `last`. */
static struct entry_range ranks_in(struct entry_range channel, uint64_t first, uint64_t last)
{
    size_t count = (size_t)(channel.end - channel.first);
    uint64_t end = last + 1;

    return (struct entry_range){
        channel.first +
            array_count_up_to(channel.first, count, sizeof(*channel.first), &first, compare_rank),
        channel.first +
            array_count_up_to(channel.first, count, sizeof(*channel.first), &end, compare_rank)};
}

static bool is_candidate(const struct group_search *search, struct entry_range range)
{
    return !range.first->is_saved && !share_a_device(range.first, search->turn.entries.first);
}

/* The least misfit that any of a rank's lists has with the leader. Infinite if none can be paired
 * with it. */
static struct pairing_misfit misfit_of_rank(struct group_search *search, uint64_t rank)
{
    struct entry_range own = ranks_in(search->channel, rank, rank);
    struct pairing_result result;
    struct rank_ops other;
    struct pairing_misfit least = {INFINITY, INFINITY};

    GROUPING_RANGES_EACH (range, own) {
        if (!is_candidate(search, range) ||
            !grouping_find_pairs(search->state, &search->turn, range, search->basis, &other,
                                 &result))
            continue;
        struct pairing_misfit misfit =
            grouping_misfit(search->state, &search->turn, &other, &result);

        if (misfit.ns < least.ns)
            least = misfit;
    }
    return least;
}

static size_t size_of_listed(const struct grouping *state, const struct listed_group *group)
{
    return group->is_world ? state->import->trace->ranks.count : group->ranks.count;
}

static uint64_t member_of_listed(const struct listed_group *group, size_t index)
{
    return group->is_world ? index : (uint64_t)group->ranks.items[index];
}

/* The worst misfit among a listed group's other traced ranks, or -1 if it has none. The search ends
 * early once that exceeds limit_ns. */
static struct pairing_misfit misfit_of_listed(struct group_search *search,
                                              const struct listed_group *group, double limit_ns)
{
    const struct trace *trace = search->state->import->trace;
    struct pairing_misfit worst = {-1, INFINITY};

    for (size_t i = 0; i < size_of_listed(search->state, group) && worst.ns < limit_ns; i++) {
        uint64_t rank = member_of_listed(group, i);

        if (rank == search->turn.entries.first->rank || rank >= trace->ranks.count ||
            trace->ranks.items[rank].host < 0)
            continue;
        struct pairing_misfit misfit = misfit_of_rank(search, rank);

        if (misfit.ns > worst.ns)
            worst = misfit;
    }
    return worst;
}

/* Chooses among the groups that the leader's trace lists: the largest whose ranks all end with the
 * leader about as closely as any group's do. Sets the turn's limit to that closeness. Returns NULL
 * if none fits, and sets *has_twin if another of the same size fits too. */
static const struct listed_group *choose_listed(struct group_search *search, bool *has_twin)
{
    const struct grouping *state = search->state;
    const struct import_source *source =
        grouping_source_of(state, search->turn.entries.first->op_list);
    const struct listed_group *all = state->import->groups.all.items, *chosen = NULL;
    double limit_ns = INFINITY;

    /* The group of all ranks is the most work to try, and can fit no better than a part of it. */
    for (size_t i = 0; i < source->groups.count; i++) {
        const struct listed_group *group = &all[source->groups.items[i]];

        if (!group->is_world)
            limit_ns = fmin(limit_ns, misfit_of_listed(search, group, limit_ns).limit_ns);
    }
    for (size_t i = 0; i < source->groups.count; i++) {
        const struct listed_group *group = &all[source->groups.items[i]];
        size_t size = size_of_listed(state, group),
               best = chosen ? size_of_listed(state, chosen) : 0;
        double own_ns = size < best ? -1 : misfit_of_listed(search, group, limit_ns).ns;

        if (own_ns < 0 || own_ns >= limit_ns)
            continue;
        *has_twin = size == best;
        if (size > best)
            chosen = group;
    }
    search->turn.limit_ns = chosen ? limit_ns : 0;
    return chosen;
}

/* Sets the turn's limit if the leader's host seems to hold several groups of one size that run in
 * lockstep: some of its ranks end with the leader much more closely than the others. */
static void limit_by_host(struct group_search *search)
{
    const struct trace *trace = search->state->import->trace;
    uint64_t leader = search->turn.entries.first->rank;
    double misfits[2 * NEAR_RANKS], limit_ns = INFINITY;
    size_t count = 0, close = 1, on_host = 1;

    for (uint64_t rank = leader - MIN(leader, NEAR_RANKS);
         rank < MIN(leader + NEAR_RANKS, trace->ranks.count); rank++) {
        if (rank == leader || trace->ranks.items[rank].host != trace->ranks.items[leader].host)
            continue;
        struct entry_range own = ranks_in(search->channel, rank, rank);
        struct pairing_misfit misfit = misfit_of_rank(search, rank);

        on_host += own.first != own.end;
        limit_ns = fmin(limit_ns, misfit.limit_ns);
        if (isfinite(misfit.ns))
            misfits[count++] = misfit.ns;
    }
    for (size_t i = 0; i < count; i++)
        close += misfits[i] <= limit_ns;
    if (close <= count && on_host % close == 0)
        search->turn.limit_ns = limit_ns;
}

/* Adds the ranges of these ranks whose operations keep ending together with the leader's, at most
 * one for each device. Returns how far from the leader's rank the farthest of them is. */
static uint64_t add_members(struct group_search *search, uint64_t first, uint64_t last)
{
    struct grouping *state = search->state;
    struct entry_range part = ranks_in(search->channel, first, last);
    uint64_t leader = search->turn.entries.first->rank, reach = 0;

    GROUPING_RANGES_EACH (range, part) {
        if (is_candidate(search, range) &&
            !share_a_device(range.first, ARRAY_END(state->members)[-1].first) &&
            grouping_pair_with(state, &search->turn, range, search->basis) &&
            grouping_add_member(state, range))
            reach = MAX(reach, MAX(leader, range.first->rank) - MIN(leader, range.first->rank));
    }
    return reach;
}

static void add_unlisted_members(struct group_search *search)
{
    const struct list_entry *leader = search->turn.entries.first;
    uint64_t near = leader->op_list->first.attrs.series ? NEAR_RANKS : UINT32_MAX;
    uint64_t first = leader->rank - MIN(leader->rank, near), last = leader->rank + near;

    if (leader->op_list->first.library == LIBRARY_NCCL && !search->is_in_world)
        limit_by_host(search);
    if (add_members(search, first, last) < near / 2 && !search->is_in_world)
        return;
    if (first)
        add_members(search, 0, first - 1);
    add_members(search, last + 1, UINT32_MAX);
}

static enum pairing_basis basis_without_group(const struct group_search *search)
{
    const struct list_entry *leader = search->turn.entries.first;
    const struct comm_attrs *attrs = &leader->op_list->first.attrs;
    struct entry_range own = ranks_in(search->channel, leader->rank, leader->rank);

    if (attrs->pairs_by_ends || search->state->import->is_aligned)
        return PAIRING_BY_ENDS;
    if (search->is_in_world)
        return PAIRING_SAME_GROUP;
    /* Unlike NCCL's, the kernels that a library runs on two streams differ in their names. */
    if (attrs->series || search->state->import->trace->ranks.count <= 2)
        return PAIRING_LIKELY;
    GROUPING_RANGES_EACH (range, own) {
        if (range.first != leader && share_a_device(range.first, leader))
            return PAIRING_DOUBTFUL;
    }
    return PAIRING_LIKELY;
}

/* Labels the members that were found. `listed` is the group that they are known to be, or NULL. */
static struct group_label label_members(const struct group_search *search,
                                        const struct listed_group *listed, bool has_twin)
{
    struct grouping *state = search->state;
    struct trace *trace = state->import->trace;
    const struct list_entry *leader = search->turn.entries.first;
    const struct comm_op *first = &leader->op_list->first;
    size_t count = state->members.count;
    bool is_world =
        (search->is_in_world || count == state->traced_ranks) && count <= trace->ranks.count;
    uint64_t key = hash_pair(leader->rank, leader->handle ^ (uint64_t)first->attrs.series << 32);

    if (listed)
        is_world = listed->is_world;
    state->has_guessed |= !is_world;
    trace->partial |= is_world && count < state->traced_ranks;
    if (is_world)
        return (struct group_label){comm_world(first->library), (int32_t)trace->ranks.count, 0};
    if (listed && !has_twin)
        return (struct group_label){listed->id, (int32_t)listed->ranks.count, listed->name};
    return (struct group_label){comm_group(first->library, key),
                                (int32_t)(listed ? listed->ranks.count : count), 0};
}

/* Finds the leader's group in a channel without one. */
static void infer_group(struct grouping *state, struct entry_range channel,
                        struct entry_range leader, bool *excluded)
{
    const struct import_source *source = grouping_source_of(state, leader.first->op_list);
    const struct comm_op *first = &leader.first->op_list->first;
    struct group_search search = {state,
                                  channel,
                                  {leader, grouping_load(state, leader, 0), 0, excluded, 0},
                                  .is_in_world = source->only_world && !first->attrs.pairs_by_ends};
    const struct listed_group *listed = NULL;
    size_t numbers = search.turn.ops.count;
    bool has_twin = false;

    search.basis = basis_without_group(&search);
    state->members.count = 0;
    if (!grouping_add_member(state, leader))
        return;
    if (first->library == LIBRARY_NCCL && !source->only_world)
        listed = choose_listed(&search, &has_twin);
    for (size_t i = 0; listed && i < size_of_listed(state, listed); i++)
        add_members(&search, member_of_listed(listed, i), member_of_listed(listed, i));
    if (!listed)
        add_unlisted_members(&search);
    grouping_save(state, leader, &search.turn.ops);
    for (size_t i = 0; excluded && i < numbers; i++)
        state->has_mixed_groups |= excluded[i] && search.turn.ops.items[i].number >= 0;
    if (!excluded)
        numbers = grouping_pair_the_rest(state, leader, search.basis, numbers);
    if (state->members.count > 1 || source->world_size == 1)
        grouping_assign(state, label_members(&search, listed, has_twin), numbers, excluded);
}

void group_search_run(struct grouping *state, struct entry_range channel)
{
    for (struct entry_range leader = grouping_leader(channel);
         leader.first < leader.end && !state->import->trace->failed;
         leader = grouping_leader(channel)) {
        bool may_mix = may_mix_groups(state, leader.first->op_list);
        bool *excluded = may_mix ? calloc(grouping_size_of(leader) + 1, sizeof(*excluded)) : NULL;

        state->import->trace->failed |= may_mix && !excluded;
        infer_group(state, channel, leader, excluded);
        free(excluded);
    }
}
