#include "merge/repair/grouping.h"

/* Each leader is compared with all other members, so the search stops after this many leaders that
 * found no new pair. */
#define MAX_IDLE_LEADERS 16

int grouping_compare_owners(const struct list_entry *a, const struct list_entry *b)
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

struct entry_range grouping_range_at(struct list_entry *first, struct list_entry *limit)
{
    struct entry_range range = {first, first};

    while (range.end < limit && !grouping_compare_owners(first, range.end))
        range.end++;
    return range;
}

size_t grouping_size_of(struct entry_range range)
{
    size_t count = 0;

    for (const struct list_entry *entry = range.first; entry < range.end; entry++)
        count += entry->op_list->count;
    return count;
}

struct rank_ops grouping_load(struct grouping *state, struct entry_range range, int side)
{
    struct rank_ops loaded = {0};

    state->loaded[side].count = 0;
    if (!ARRAY_RESERVE(state->loaded[side], grouping_size_of(range)) ||
        !state->loaded[side].items) {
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

void grouping_save(struct grouping *state, struct entry_range range, const struct rank_ops *loaded)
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

bool grouping_find_pairs(struct grouping *state, const struct leader_turn *turn,
                         struct entry_range range, enum pairing_basis basis, struct rank_ops *other,
                         struct pairing_result *result)
{
    *other = grouping_load(state, range, 1);
    state->import->trace->failed |= !ARRAY_RESERVE(state->partners, other->count);
    *result = (struct pairing_result){.partners = state->partners.items,
                                      .excludes_other = turn->excluded};
    if (state->import->trace->failed || !other->count || !turn->ops.count)
        return false;
    if (grouping_is_message(range.first->op_list) && basis == PAIRING_SAME_GROUP)
        basis = relate_messages(state, &turn->ops, other);
    if (basis == PAIRING_BY_ENDS && !state->import->is_aligned &&
        !share_a_host(state, turn->ops.items, other->items))
        differences_find(state->clocks, turn->ops.items->process, other->items->process,
                         &result->clock_offset_ns);
    int64_t pairs = pairing_find(&turn->ops, other, basis, result);

    state->import->trace->failed |= pairs < 0;
    return pairs > 0;
}

struct pairing_misfit grouping_misfit(const struct grouping *state, const struct leader_turn *turn,
                                      const struct rank_ops *other,
                                      const struct pairing_result *result)
{
    return pairing_misfit(&turn->ops, other, result,
                          share_a_host(state, turn->ops.items, other->items));
}

bool grouping_pair_with(struct grouping *state, const struct leader_turn *turn,
                        struct entry_range range, enum pairing_basis basis)
{
    struct pairing_result result;
    struct rank_ops other;
    bool has_new = false;

    if (!grouping_find_pairs(state, turn, range, basis, &other, &result) ||
        (turn->limit_ns && grouping_misfit(state, turn, &other, &result).ns > turn->limit_ns))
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
    grouping_save(state, range, &other);
    return true;
}

void grouping_assign(struct grouping *state, struct group_label group, size_t numbers,
                     const bool *excluded)
{
    struct map_slot *used = map_insert(&state->used_numbers, group.id);

    state->import->trace->failed |= !used;
    for (size_t m = 0; used && m < state->members.count; m++) {
        struct rank_ops ops = grouping_load(state, state->members.items[m], 1);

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
        grouping_save(state, state->members.items[m], &ops);
    }
    if (used)
        used->number += numbers;
}

bool grouping_add_member(struct grouping *state, struct entry_range range)
{
    bool added = ARRAY_PUSH(state->members, range);

    state->import->trace->failed |= !added;
    return added;
}

static enum pairing_basis basis_in_group(const struct grouping *state, struct entry_range a,
                                         struct entry_range b)
{
    return a.first->op_list->first.library == LIBRARY_MPI &&
                   grouping_source_of(state, a.first->op_list)->from_start &&
                   grouping_source_of(state, b.first->op_list)->from_start
               ? PAIRING_WHOLE
               : PAIRING_SAME_GROUP;
}

struct entry_range grouping_leader(struct entry_range channel)
{
    struct entry_range leader = {channel.first, channel.first};

    GROUPING_RANGES_EACH (range, channel) {
        if (grouping_is_message(range.first->op_list)
                ? range.first->op_list->first.attrs.op == OP_SEND
                : !range.first->is_saved && grouping_size_of(range) > grouping_size_of(leader))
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

        if (!range->first->has_led &&
            (!leader || grouping_size_of(*range) > grouping_size_of(*leader)))
            leader = range;
    }
    return leader;
}

size_t grouping_pair_the_rest(struct grouping *state, struct entry_range first_leader,
                              enum pairing_basis basis, size_t numbers)
{
    const struct entry_range *leader;

    first_leader.first->has_led = true;
    for (int idle = 0; idle < MAX_IDLE_LEADERS && (leader = next_leader(state));) {
        struct leader_turn turn = {*leader, grouping_load(state, *leader, 0), (int64_t)numbers,
                                   NULL, 0};
        bool has_new = false;

        leader->first->has_led = true;
        if (!has_unpaired(&turn.ops))
            continue;
        for (size_t m = 0; m < state->members.count; m++) {
            struct entry_range range = state->members.items[m];

            if (!range.first->has_led)
                has_new |= grouping_pair_with(state, &turn, range,
                                              basis == PAIRING_SAME_GROUP && range.first->group
                                                  ? basis_in_group(state, *leader, range)
                                                  : basis);
        }
        grouping_save(state, *leader, &turn.ops);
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

void grouping_pair_group(struct grouping *state, struct entry_range channel)
{
    struct entry_range leader = grouping_leader(channel);
    struct leader_turn turn = {leader, grouping_load(state, leader, 0), 0, NULL, 0};
    size_t numbers = turn.ops.count;
    uint64_t group = channel.first->group;
    int32_t size = 0;

    state->members.count = 0;
    GROUPING_RANGES_EACH (range, channel) {
        size = MAX(size, range.first->op_list->first.attrs.group_size);
        if (range.first != leader.first &&
            (!grouping_is_message(range.first->op_list) || range.first->device))
            grouping_pair_with(state, &turn, range, basis_in_group(state, leader, range));
        grouping_add_member(state, range);
    }
    if (grouping_is_message(channel.first->op_list))
        size = 0;
    else if (!size)
        size = (int32_t)((group & GROUP_WORLD_MASK) == GROUP_WORLD_MASK
                             ? state->import->trace->ranks.count
                             : state->members.count);
    grouping_save(state, leader, &turn.ops);
    if (!grouping_is_message(channel.first->op_list)) {
        numbers = grouping_pair_the_rest(state, leader, PAIRING_SAME_GROUP, numbers);
        state->import->trace->partial |= lacks_a_member(state);
    }
    grouping_assign(state, (struct group_label){group, size, 0}, numbers, NULL);
}
