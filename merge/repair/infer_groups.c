#include "merge/repair/infer_groups.h"

#include <stdlib.h>

#include "base/hash.h"
#include "merge/repair/pairing.h"

/* Each leader is compared with all other members, so the search stops after this many leaders that
 * found no new pair. */
#define MAX_IDLE_LEADERS 16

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
};

struct grouping {
    struct import *import;
    struct clock_links *links;
    ARRAY(struct list_entry) entries;
    ARRAY(struct comm_op) loaded[2]; /* the leader's, and another member's */
    ARRAY(int64_t) partners;
    ARRAY(struct entry_range) members; /* of the current group */
    struct map used_numbers;           /* by group: how many sequence numbers it has used */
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
    if (entry->group == world)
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

    for (const struct comm_list *op_list = import->op_lists.items;
         op_list < ARRAY_END(import->op_lists); op_list++) {
        const struct comm_op *first = &op_list->first;
        uint64_t key = first->attrs.group ? hash_pair(first->attrs.group, 0) : first->library + 1;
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

/* Adds a pair to the clock links. If both ranks are on one host, counts instead whether it
 * contradicts their sharing a clock. */
static void add_clock_evidence(struct grouping *state, const struct comm_op *a,
                               const struct comm_op *b, bool is_guess)
{
    const struct import_process *processes = state->import->processes.items;
    const struct rank *ranks = state->import->trace->ranks.items;
    struct pairing_bounds bounds = pairing_bounds(a, b);

    if (ranks[processes[a->process].rank].host == ranks[processes[b->process].rank].host) {
        state->same_clock += op_holds_all(a->attrs.op);
        state->impossible += op_holds_all(a->attrs.op) && (bounds.low_ns > 0 || bounds.high_ns < 0);
    } else if (state->links && !clock_links_add(state->links, processes[a->process].epoch, a,
                                                processes[b->process].epoch, b, is_guess)) {
        state->import->trace->failed = true;
    }
}

/* Pairs a member with the leader, and gives each new pair the number of its place in the leader's
 * list. Returns whether there was any. */
static bool pair_with(struct grouping *state, const struct leader_turn *turn,
                      struct entry_range range, enum pairing_basis basis)
{
    struct rank_ops other = load(state, range, 1);
    bool has_room = ARRAY_RESERVE(state->partners, other.count), has_new = false;
    struct pairing_result result = {state->partners.items, turn->excluded, false};
    int64_t pairs = has_room ? pairing_find(&turn->ops, &other, basis, &result) : -1;

    state->import->trace->failed |= pairs < 0;
    for (size_t i = 0; pairs > 0 && i < other.count; i++) {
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
static void assign_group(struct grouping *state, uint64_t group, int32_t size, size_t numbers,
                         const bool *excluded)
{
    struct map_slot *used = map_insert(&state->used_numbers, group);

    state->import->trace->failed |= !used;
    for (size_t m = 0; used && m < state->members.count; m++) {
        struct rank_ops ops = load(state, state->members.items[m], 1);

        for (size_t i = 0; i < ops.count; i++) {
            struct comm_op *operation = &ops.items[i];

            if (excluded && (operation->number < 0 || excluded[operation->number])) {
                operation->number = -1;
                continue;
            }
            if (size == 1)
                operation->number = (int64_t)i;
            operation->number += operation->number < 0 ? 0 : (int64_t)used->number;
            operation->attrs.group = group;
            operation->attrs.group_size = size;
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
        struct leader_turn turn = {*leader, load(state, *leader, 0), (int64_t)numbers, NULL};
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
    struct leader_turn turn = {leader, load(state, leader, 0), 0, NULL};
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
    assign_group(state, group, size, numbers, NULL);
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

/* Finds the leader's group in a channel without one. Its members are the ranges whose operations
 * keep ending together with the leader's, at most one for each device. */
static void infer_group(struct grouping *state, struct entry_range channel,
                        struct entry_range leader, bool *excluded)
{
    const struct trace *trace = state->import->trace;
    const struct import_source *source = source_of(state, leader.first->op_list);
    enum library library = leader.first->op_list->first.library;
    enum pairing_basis basis = source->only_world ? PAIRING_SAME_GROUP : PAIRING_LIKELY;
    struct leader_turn turn = {leader, load(state, leader, 0), 0, excluded};
    size_t numbers = turn.ops.count;

    RANGES_EACH(range, channel)
    {
        if (range.first != leader.first && share_a_device(range.first, leader.first) &&
            !source->only_world)
            basis = trace->ranks.count > 2 ? PAIRING_DOUBTFUL : PAIRING_LIKELY;
    }
    state->members.count = 0;
    if (!add_member(state, leader))
        return;
    RANGES_EACH(range, channel)
    {
        if (!range.first->is_saved && !share_a_device(range.first, leader.first) &&
            !share_a_device(range.first, state->members.items[state->members.count - 1].first) &&
            pair_with(state, &turn, range, basis))
            add_member(state, range);
    }
    save(state, leader, &turn.ops);
    for (size_t i = 0; excluded && i < numbers; i++)
        state->has_mixed_groups |= excluded[i] && turn.ops.items[i].number >= 0;
    if (!excluded)
        numbers = pair_the_rest(state, leader, basis, numbers);

    size_t count = state->members.count;
    bool is_world =
        (source->only_world || count == state->traced_ranks) && count <= trace->ranks.count;

    if (count == 1 && source->world_size != 1)
        return;
    state->has_guessed |= !is_world;
    state->import->trace->partial |= is_world && count < state->traced_ranks;
    uint64_t key = hash_pair(leader.first->rank, leader.first->handle);

    if (is_world)
        assign_group(state, comm_world(library), (int32_t)trace->ranks.count, numbers, excluded);
    else
        assign_group(state, comm_group(library, key), (int32_t)count, numbers, excluded);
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
    struct grouping state = {.import = import, .links = links};
    bool listed = list_entries(&state);
    struct list_entry *end = listed ? ARRAY_END(state.entries) : state.entries.items;

    for (size_t i = 0; i < import->trace->ranks.count; i++)
        state.traced_ranks += import->trace->ranks.items[i].host >= 0;
    for (struct entry_range channel = {state.entries.items, state.entries.items};
         channel.end != end;) {
        channel.first = channel.end;
        while (channel.end < end && channel.end->channel == channel.first->channel)
            channel.end++;
        pair_channel(&state, channel);
    }
    add_notes(&state);
    free(state.entries.items);
    free(state.loaded[0].items);
    free(state.loaded[1].items);
    free(state.partners.items);
    free(state.members.items);
    map_free(&state.used_numbers);
    int rc = listed ? spill_buffer_check(import->staged, err) : error_no_memory(err);

    return rc < 0 ? rc : trace_check(import->trace, err);
}
