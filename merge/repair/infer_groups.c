#include "merge/repair/infer_groups.h"

#include <math.h>
#include <stdlib.h>

#include "base/hash.h"
#include "merge/repair/differences.h"
#include "merge/repair/pairing.h"

/* Each leader is compared with all other members, so the search stops after this many leaders that
 * found no new pair. */
#define MAX_IDLE_LEADERS 16

/* A library's group is sought among the ranks this close to its leader, and among the rest only if
 * it reaches half as far. Otherwise many small groups would take quadratic time. */
#define NEAR_RANKS 128

/* One operation list, with its sort key: first the channel, then whose it is. */
struct list_entry {
    uint64_t channel, rank, device, handle;
    int64_t start_ns;
    const struct comm_list *op_list;
    uint64_t group; /* 0 if unknown */
    bool is_saved, has_led, has_pair;
};

/* Consecutive entries: a whole channel, or all the windows of one rank's device and communicator in
 * it. */
struct entry_range {
    struct list_entry *first, *end;
};

/* One member's turn as the leader, with which the others are paired. */
struct leader_turn {
    struct entry_range entries;
    struct rank_ops ops;
    int64_t first_number; /* its operations are numbered from here, unless they already are */
    bool *excluded;       /* NULL, or flags for its operations that are not of the whole group */
    double limit_ns;      /* 0, or the largest misfit that a member may have */
};

/* A group as its operations are to show it. */
struct group_label {
    uint64_t id;
    int32_t size;
    uint32_t name; /* or 0, which keeps any that they have */
};

enum {
    CLUE_LACKS_RANGE = 1,
    CLUE_IN_GROUP = 2, /* a named peer cannot be a rank of the job */
};

struct grouping {
    struct import *import;
    struct clock_links *links;
    ARRAY(struct list_entry) entries;
    ARRAY(struct comm_op) loaded[2]; /* the leader's, and another member's */
    ARRAY(int64_t) partners;
    ARRAY(struct entry_range) members;  /* of the current group */
    struct map used_numbers;            /* by group: how many sequence numbers it has used */
    struct map peer_clues;              /* by group: CLUE_* flags */
    struct differences *clocks, *steps; /* between processes, as their collectives show */
    size_t traced_ranks;
    bool has_guessed, has_guessed_pairs, has_mixed_groups;
    int64_t same_clock, impossible; /* collectives paired within a host; those that conflict */
};

static const struct import_process *process_of(const struct grouping *state,
                                               const struct comm_list *op_list)
{
    return &state->import->processes.items[op_list->first.process];
}

static const struct import_source *source_of(const struct grouping *state,
                                             const struct comm_list *op_list)
{
    return &state->import->sources.items[process_of(state, op_list)->source];
}

static bool is_message(const struct comm_list *op_list)
{
    return op_family(op_list->first.attrs.op) == FAMILY_MESSAGE;
}

/* Notes what a list of messages shows about how its group's arguments name their peers. PyTorch
 * gives ranks of the job, but tools that write its format may give ranks of the group. */
static bool add_peer_clues(struct grouping *state, const struct comm_list *op_list)
{
    const struct comm_attrs *attrs = &op_list->first.attrs;
    struct map_slot *clues = map_insert(&state->peer_clues, attrs->group);

    if (clues && attrs->peer < 0)
        clues->number |= CLUE_LACKS_RANGE;
    if (clues && (attrs->names_stranger ||
                  (attrs->named_peer == process_of(state, op_list)->rank &&
                   attrs->named_peer != attrs->self && attrs->named_peer < attrs->group_size)))
        clues->number |= CLUE_IN_GROUP;
    return clues;
}

/* A range such as "nccl:send 0->1" always has ranks of the group, so those are used if all
 * messages have one. */
static bool names_global_peers(const struct grouping *state, uint64_t group)
{
    return map_get(&state->peer_clues, group) == CLUE_LACKS_RANGE;
}

/* Returns the channel of a list of messages, which is odd, or 0 if their other end cannot be known.
 * May fill in the entry's group. */
static uint64_t message_channel(const struct grouping *state, struct list_entry *entry)
{
    struct comm_attrs attributes = entry->op_list->first.attrs;
    uint64_t world = comm_world(entry->op_list->first.library);
    bool only_two = state->import->trace->ranks.count == 2 && !attributes.is_batch &&
                    entry->op_list->first.library != LIBRARY_MPI;

    if (!entry->group && (only_two || source_of(state, entry->op_list)->only_world))
        entry->group = world;
    bool is_global = attributes.named_peer >= 0 && names_global_peers(state, attributes.group);

    if (is_global || attributes.peer < 0)
        attributes.peer = attributes.named_peer;
    if (is_global || entry->group == world)
        attributes.self = (int32_t)entry->rank;
    if (entry->group == world && only_two && attributes.peer < 0)
        attributes.peer = !attributes.self;
    if (!entry->group || attributes.self < 0 || attributes.peer < 0 || attributes.tag < 0)
        return 0;
    uint64_t from = (uint64_t)(attributes.op == OP_SEND ? attributes.self : attributes.peer);
    uint64_t to = (uint64_t)(attributes.op == OP_SEND ? attributes.peer : attributes.self);

    /* A message's entry has no use for a device, so this marks the receives. */
    entry->device = attributes.op == OP_RECV;
    return hash_pair(hash_pair(entry->group, from << 32 | to), (uint64_t)attributes.tag) | 1;
}

static int compare_ranges(const struct list_entry *a, const struct list_entry *b)
{
    const uint64_t parts[][2] = {{a->channel, b->channel},
                                 {a->rank, b->rank},
                                 {a->device, b->device},
                                 {a->handle, b->handle}};

    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        if (parts[i][0] != parts[i][1])
            return COMPARE(parts[i][0], parts[i][1]);
    }
    return 0;
}

static int compare_entries(const void *left, const void *right)
{
    const struct list_entry *a = left, *b = right;
    return compare_ranges(a, b) ? compare_ranges(a, b) : COMPARE(a->start_ns, b->start_ns);
}

static bool list_entries(struct grouping *state)
{
    const struct import *import = state->import;

    for (size_t i = 0; i < import->op_lists.count; i++) {
        const struct comm_list *op_list = &import->op_lists.items[i];

        if (is_message(op_list) && source_of(state, op_list)->chosen &&
            !add_peer_clues(state, op_list))
            return false;
    }
    for (const struct comm_list *op_list = import->op_lists.items;
         op_list < ARRAY_END(import->op_lists); op_list++) {
        const struct comm_op *first = &op_list->first;
        uint64_t key = first->attrs.group
                           ? hash_pair(first->attrs.group, 0)
                           : (uint64_t)first->attrs.series << 8 | (first->library + 1);
        struct list_entry entry = {
            .channel = key << 1, /* even, unlike those of messages */
            .rank = (uint64_t)process_of(state, op_list)->rank,
            .device = (uint64_t)first->device,
            .handle = first->attrs.handle,
            .start_ns = first->start_ns,
            .op_list = op_list,
            .group = first->attrs.group,
        };

        if (!source_of(state, op_list)->chosen)
            continue;
        if (is_message(op_list))
            entry.channel = message_channel(state, &entry);
        if (entry.channel && !ARRAY_PUSH(state->entries, entry))
            return false;
    }
    ARRAY_SORT(state->entries, compare_entries);
    return true;
}

static struct entry_range range_at(struct list_entry *first, struct list_entry *limit)
{
    struct entry_range range = {first, first};

    while (range.end < limit && !compare_ranges(first, range.end))
        range.end++;
    return range;
}

#define RANGES_EACH(range, channel)                                           \
    for (struct entry_range range = range_at((channel).first, (channel).end); \
         (range).first < (channel).end; (range) = range_at((range).end, (channel).end))

static size_t size_of(struct entry_range range)
{
    size_t count = 0;

    for (const struct list_entry *entry = range.first; entry < range.end; entry++)
        count += entry->op_list->count;
    return count;
}

/* Reads a range's operations into loaded[side]. After a failure the result is empty, and the error
 * is in the trace or the staging buffer. */
static struct rank_ops load(struct grouping *state, struct entry_range range, int side)
{
    struct rank_ops loaded = {0};

    state->loaded[side].count = 0;
    if (!ARRAY_RESERVE(state->loaded[side], size_of(range)) || !state->loaded[side].items) {
        state->import->trace->failed = true;
        return loaded;
    }
    loaded.items = state->loaded[side].items;
    for (const struct list_entry *entry = range.first; entry < range.end; entry++) {
        size_t size = entry->op_list->count * sizeof(struct comm_op);
        const void *staged = spill_buffer_get(state->import->staged, entry->op_list->at, size);

        if (!staged)
            return (struct rank_ops){0};
        memcpy(ARRAY_END(loaded), staged, size);
        loaded.count += entry->op_list->count;
    }
    return loaded;
}

/* Writes the operations back to the staging buffer. */
static void save(struct grouping *state, struct entry_range range, const struct rank_ops *loaded)
{
    const struct comm_op *next = loaded->items;

    for (struct list_entry *entry = range.first; entry < range.end; entry++) {
        entry->is_saved = true;
        if (!loaded->count)
            continue;
        spill_buffer_replace(state->import->staged, entry->op_list->at, next,
                             entry->op_list->count * sizeof(*next));
        next += entry->op_list->count;
    }
}

static bool share_a_host(const struct grouping *state, const struct comm_op *a,
                         const struct comm_op *b)
{
    const struct import_process *processes = state->import->processes.items;
    const struct rank *ranks = state->import->trace->ranks.items;

    return ranks[processes[a->process].rank].host == ranks[processes[b->process].rank].host;
}

/* Adds a pair to the clock links. If both ranks are on one host, counts instead whether it
 * contradicts their sharing a clock. */
static void add_clock_evidence(struct grouping *state, const struct comm_op *a,
                               const struct comm_op *b, bool is_guess)
{
    const struct import_process *processes = state->import->processes.items;
    struct pairing_bounds bounds = pairing_bounds(a, b);

    if (op_holds_all(a->attrs.op) && !is_guess) {
        differences_add(state->clocks, a->process, b->process, bounds.ends_ns);
        if (a->step >= 0 && b->step >= 0)
            differences_add(state->steps, a->process, b->process, a->step - b->step);
    }
    if (share_a_host(state, a, b)) {
        state->same_clock += op_holds_all(a->attrs.op);
        state->impossible += op_holds_all(a->attrs.op) && (bounds.low_ns > 0 || bounds.high_ns < 0);
    } else if (state->links && !clock_links_add(state->links, processes[a->process].epoch, a,
                                                processes[b->process].epoch, b, is_guess)) {
        state->import->trace->failed = true;
    }
}

/* Applies what the collectives have shown about the two ends of some messages, and returns the
 * basis for pairing those. Their own times say little, since a send may be buffered. */
static enum pairing_basis relate_messages(const struct grouping *state,
                                          const struct rank_ops *sends, struct rank_ops *receives)
{
    const struct comm_op *send = sends->items, *receive = receives->items;
    int64_t steps = 0, offset_ns = 0;

    if (differences_find(state->steps, send->process, receive->process, &steps)) {
        for (struct comm_op *each = receives->items; each < ARRAY_END(*receives); each++) {
            if (each->step >= 0 && __builtin_add_overflow(each->step, steps, &each->step))
                each->step = -1;
        }
        return PAIRING_SAME_STEPS;
    }
    bool knows_clocks =
        share_a_host(state, send, receive) ||
        differences_find(state->clocks, send->process, receive->process, &offset_ns);

    return knows_clocks && pairing_are_in_order(sends, receives, offset_ns) ? PAIRING_WHOLE
                                                                            : PAIRING_SAME_GROUP;
}

/* Loads a member into `other`, and finds its pairs with the leader. Returns whether it has any. */
static bool find_pairs(struct grouping *state, const struct leader_turn *turn,
                       struct entry_range range, enum pairing_basis basis, struct rank_ops *other,
                       struct pairing_result *result)
{
    *other = load(state, range, 1);
    state->import->trace->failed |= !ARRAY_RESERVE(state->partners, other->count);
    *result = (struct pairing_result){.partners = state->partners.items,
                                      .excludes_other = turn->excluded};
    if (state->import->trace->failed || !other->count || !turn->ops.count)
        return false;
    if (is_message(range.first->op_list) && basis == PAIRING_SAME_GROUP)
        basis = relate_messages(state, &turn->ops, other);
    if (basis == PAIRING_BY_ENDS && !state->import->is_aligned &&
        !share_a_host(state, turn->ops.items, other->items))
        differences_find(state->clocks, turn->ops.items->process, other->items->process,
                         &result->clock_offset_ns);
    int64_t pairs = pairing_find(&turn->ops, other, basis, result);

    state->import->trace->failed |= pairs < 0;
    return pairs > 0;
}

static struct pairing_misfit misfit_of(const struct grouping *state, const struct leader_turn *turn,
                                       const struct rank_ops *other,
                                       const struct pairing_result *result)
{
    return pairing_misfit(&turn->ops, other, result,
                          share_a_host(state, turn->ops.items, other->items));
}

/* Pairs a member with the leader, and gives each new pair the number of its place in the leader's
 * list. Returns whether there was any. */
static bool pair_with(struct grouping *state, const struct leader_turn *turn,
                      struct entry_range range, enum pairing_basis basis)
{
    struct pairing_result result;
    struct rank_ops other;
    bool has_new = false;

    if (!find_pairs(state, turn, range, basis, &other, &result) ||
        (turn->limit_ns && misfit_of(state, turn, &other, &result).ns > turn->limit_ns))
        return false;
    for (size_t i = 0; i < other.count; i++) {
        int64_t partner = result.partners[i];

        if (partner == PAIRING_NONE)
            continue;
        struct comm_op *a = &turn->ops.items[partner], *b = &other.items[i];

        if (b->number >= 0 || (a->number >= 0 && a->number < turn->first_number))
            continue;
        has_new = true;
        a->number = b->number = turn->first_number + partner;
        if (a->attrs.op == OP_SEND) {
            a->attrs.bytes = b->attrs.bytes = a->attrs.bytes < 0 ? b->attrs.bytes : a->attrs.bytes;
            a->src = b->src = (int32_t)state->import->processes.items[a->process].rank;
            a->dst = b->dst = (int32_t)state->import->processes.items[b->process].rank;
        }
        add_clock_evidence(state, a, b, result.is_guess);
    }
    state->has_guessed_pairs |= has_new && result.is_guess;
    if (!has_new)
        return false;
    turn->entries.first->has_pair = range.first->has_pair = true;
    save(state, range, &other);
    return true;
}

/* Gives the members' operations their group, and offsets their numbers past those that the group's
 * other channels use. With `excluded`, which is indexed by number, only operations that are paired
 * and not excluded get the group. */
static void assign_group(struct grouping *state, struct group_label group, size_t numbers,
                         const bool *excluded)
{
    struct map_slot *used = map_insert(&state->used_numbers, group.id);

    state->import->trace->failed |= !used;
    for (size_t m = 0; used && m < state->members.count; m++) {
        struct rank_ops ops = load(state, state->members.items[m], 1);

        for (size_t i = 0; i < ops.count; i++) {
            struct comm_op *operation = &ops.items[i];

            if (excluded && (operation->number < 0 || excluded[operation->number])) {
                operation->number = -1;
                continue;
            }
            if (group.size == 1)
                operation->number = (int64_t)i;
            operation->number += operation->number < 0 ? 0 : (int64_t)used->number;
            operation->attrs.group = group.id;
            operation->attrs.group_size = group.size;
            if (group.name)
                operation->attrs.group_name = group.name;
        }
        save(state, state->members.items[m], &ops);
    }
    if (used)
        used->number += numbers;
}

static bool add_member(struct grouping *state, struct entry_range range)
{
    bool added = ARRAY_PUSH(state->members, range);

    state->import->trace->failed |= !added;
    return added;
}

static enum pairing_basis basis_in_group(const struct grouping *state, struct entry_range a,
                                         struct entry_range b)
{
    return a.first->op_list->first.library == LIBRARY_MPI &&
                   source_of(state, a.first->op_list)->from_start &&
                   source_of(state, b.first->op_list)->from_start
               ? PAIRING_WHOLE
               : PAIRING_SAME_GROUP;
}

/* Chooses the leader: the sender for messages, and otherwise the longest range that is not done
 * yet. The result is empty if there is none. */
static struct entry_range leader_of(struct entry_range channel)
{
    struct entry_range leader = {channel.first, channel.first};

    RANGES_EACH(range, channel)
    {
        if (is_message(range.first->op_list)
                ? range.first->op_list->first.attrs.op == OP_SEND
                : !range.first->is_saved && size_of(range) > size_of(leader))
            leader = range;
    }
    return leader;
}

static bool has_unpaired(const struct rank_ops *ops)
{
    for (size_t i = 0; i < ops->count; i++) {
        if (ops->items[i].number < 0)
            return true;
    }
    return false;
}

/* The longest member that has not led yet, or NULL. */
static const struct entry_range *next_leader(const struct grouping *state)
{
    const struct entry_range *leader = NULL;

    for (size_t m = 0; m < state->members.count; m++) {
        const struct entry_range *range = &state->members.items[m];

        if (!range->first->has_led && (!leader || size_of(*range) > size_of(*leader)))
            leader = range;
    }
    return leader;
}

/* Lets the other members lead in turn, since they may share collectives outside the first leader's
 * window. `numbers` is how many are in use so far; returns the new count. */
static size_t pair_the_rest(struct grouping *state, struct entry_range first_leader,
                            enum pairing_basis basis, size_t numbers)
{
    const struct entry_range *leader;

    first_leader.first->has_led = true;
    for (int idle = 0; idle < MAX_IDLE_LEADERS && (leader = next_leader(state));) {
        struct leader_turn turn = {*leader, load(state, *leader, 0), (int64_t)numbers, NULL, 0};
        bool has_new = false;

        leader->first->has_led = true;
        if (!has_unpaired(&turn.ops))
            continue;
        for (size_t m = 0; m < state->members.count; m++) {
            struct entry_range range = state->members.items[m];

            if (!range.first->has_led)
                has_new |= pair_with(state, &turn, range,
                                     basis == PAIRING_SAME_GROUP && range.first->group
                                         ? basis_in_group(state, *leader, range)
                                         : basis);
        }
        save(state, *leader, &turn.ops);
        numbers += has_new ? turn.ops.count : 0;
        idle += !has_new;
    }
    return numbers;
}

/* Whether some member has no pair while others do. Such a rank counts as missing. */
static bool lacks_a_member(const struct grouping *state)
{
    size_t paired = 0;

    for (size_t m = 0; m < state->members.count; m++)
        paired += state->members.items[m].first->has_pair;
    return paired && paired < state->members.count;
}

/* Pairs a channel whose group is known. */
static void pair_group(struct grouping *state, struct entry_range channel)
{
    struct entry_range leader = leader_of(channel);
    struct leader_turn turn = {leader, load(state, leader, 0), 0, NULL, 0};
    size_t numbers = turn.ops.count;
    uint64_t group = channel.first->group;
    int32_t size = 0;

    state->members.count = 0;
    RANGES_EACH(range, channel)
    {
        size = MAX(size, range.first->op_list->first.attrs.group_size);
        if (range.first != leader.first &&
            (!is_message(range.first->op_list) || range.first->device))
            pair_with(state, &turn, range, basis_in_group(state, leader, range));
        add_member(state, range);
    }
    if (is_message(channel.first->op_list))
        size = 0;
    else if (!size)
        size = (int32_t)((group & GROUP_WORLD_MASK) == GROUP_WORLD_MASK
                             ? state->import->trace->ranks.count
                             : state->members.count);
    save(state, leader, &turn.ops);
    if (!is_message(channel.first->op_list)) {
        numbers = pair_the_rest(state, leader, PAIRING_SAME_GROUP, numbers);
        state->import->trace->partial |= lacks_a_member(state);
    }
    assign_group(state, (struct group_label){group, size, 0}, numbers, NULL);
}

static bool share_a_device(const struct list_entry *a, const struct list_entry *b)
{
    return a->rank == b->rank && a->device == b->device;
}

/* Whether a list may hold operations of several groups. A stream or a communicator serves one
 * group, but the ranges of Gloo and similar libraries serve all. */
static bool may_mix_groups(const struct grouping *state, const struct comm_list *op_list)
{
    return op_list->first.library != LIBRARY_NCCL && !op_list->first.attrs.handle &&
           !source_of(state, op_list)->only_world && state->import->trace->ranks.count > 2;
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

    RANGES_EACH(range, own)
    {
        if (!is_candidate(search, range) ||
            !find_pairs(search->state, &search->turn, range, search->basis, &other, &result))
            continue;
        struct pairing_misfit misfit = misfit_of(search->state, &search->turn, &other, &result);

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
    const struct import_source *source = source_of(state, search->turn.entries.first->op_list);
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

    RANGES_EACH(range, part)
    {
        if (is_candidate(search, range) &&
            !share_a_device(range.first, ARRAY_END(state->members)[-1].first) &&
            pair_with(state, &search->turn, range, search->basis) && add_member(state, range))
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
    RANGES_EACH(range, own)
    {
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
    const struct import_source *source = source_of(state, leader.first->op_list);
    const struct comm_op *first = &leader.first->op_list->first;
    struct group_search search = {state,
                                  channel,
                                  {leader, load(state, leader, 0), 0, excluded, 0},
                                  .is_in_world = source->only_world && !first->attrs.pairs_by_ends};
    const struct listed_group *listed = NULL;
    size_t numbers = search.turn.ops.count;
    bool has_twin = false;

    search.basis = basis_without_group(&search);
    state->members.count = 0;
    if (!add_member(state, leader))
        return;
    if (first->library == LIBRARY_NCCL && !source->only_world)
        listed = choose_listed(&search, &has_twin);
    for (size_t i = 0; listed && i < size_of_listed(state, listed); i++)
        add_members(&search, member_of_listed(listed, i), member_of_listed(listed, i));
    if (!listed)
        add_unlisted_members(&search);
    save(state, leader, &search.turn.ops);
    for (size_t i = 0; excluded && i < numbers; i++)
        state->has_mixed_groups |= excluded[i] && search.turn.ops.items[i].number >= 0;
    if (!excluded)
        numbers = pair_the_rest(state, leader, search.basis, numbers);
    if (state->members.count > 1 || source->world_size == 1)
        assign_group(state, label_members(&search, listed, has_twin), numbers, excluded);
}

static void pair_channel(struct grouping *state, struct entry_range channel)
{
    if (channel.first->group) {
        pair_group(state, channel);
        return;
    }
    for (struct entry_range leader = leader_of(channel);
         leader.first < leader.end && !state->import->trace->failed; leader = leader_of(channel)) {
        bool may_mix = may_mix_groups(state, leader.first->op_list);
        bool *excluded = may_mix ? calloc(size_of(leader) + 1, sizeof(*excluded)) : NULL;

        state->import->trace->failed |= may_mix && !excluded;
        infer_group(state, channel, leader, excluded);
        free(excluded);
    }
}

/* Pairs the channels that rely on what the others show about the clocks, or else those others. */
static void pair_channels(struct grouping *state, bool rely_on_clocks)
{
    struct list_entry *end = ARRAY_END(state->entries);

    for (struct entry_range channel = {state->entries.items, state->entries.items};
         channel.end != end;) {
        channel.first = channel.end;
        while (channel.end < end && channel.end->channel == channel.first->channel)
            channel.end++;
        const struct comm_list *op_list = channel.first->op_list;

        if ((is_message(op_list) || op_list->first.attrs.pairs_by_ends) == rely_on_clocks)
            pair_channel(state, channel);
    }
}

static void add_notes(const struct grouping *state)
{
    struct trace *trace = state->import->trace;

    if (state->has_guessed)
        trace_note(trace, "",
                   "the traces do not name the groups of some collectives, so those were inferred "
                   "from which ranks' operations end together");
    if (state->has_mixed_groups)
        trace_note(
            trace, "",
            "some collectives seem to belong to smaller groups, which the traces do not name, so "
            "those were left unmatched");
    if (state->has_guessed_pairs)
        trace_note(trace, "",
                   "some transfers were paired by their order alone, since their times fit other "
                   "pairs as well; the pairs are wrong unless all ranks traced the same steps, and "
                   "they give no bound on the clock error");
    if (state->impossible * 2 > state->same_clock)
        trace_note(trace, "",
                   "some ranks seem to be on one host but have different clocks: a collective ends "
                   "on one before it begins on another; give the hosts with --hosts, or align each "
                   "rank separately with --ranks-per-host 1");
}

int infer_groups(struct import *import, struct clock_links *links, struct error *err)
{
    struct grouping state = {.import = import,
                             .links = links,
                             .clocks = differences_create(import->processes.count),
                             .steps = differences_create(import->processes.count)};
    bool listed = state.clocks && state.steps && list_entries(&state);

    for (size_t i = 0; i < import->trace->ranks.count; i++)
        state.traced_ranks += import->trace->ranks.items[i].host >= 0;
    if (listed) {
        pair_channels(&state, false);
        pair_channels(&state, true);
    }
    add_notes(&state);
    free(state.entries.items);
    free(state.loaded[0].items);
    free(state.loaded[1].items);
    free(state.partners.items);
    free(state.members.items);
    map_free(&state.peer_clues);
    free(state.clocks);
    free(state.steps);
    map_free(&state.used_numbers);
    int rc = listed ? spill_buffer_check(import->staged, err) : error_no_memory(err);

    return rc < 0 ? rc : trace_check(import->trace, err);
}
