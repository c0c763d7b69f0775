#include "merge/repair/infer_groups.h"

#include <stdlib.h>

#include "base/hash.h"
#include "merge/repair/group_search.h"

enum {
    CLUE_LACKS_RANGE = 1,
    CLUE_IN_GROUP = 2, /* a named peer cannot be a rank of the job */
};

/* Notes what a list of messages shows about how its group's arguments name their peers. PyTorch
 * gives ranks of the job, but tools that write its format may give ranks of the group. */
static bool add_peer_clues(struct grouping *state, const struct comm_list *op_list)
{
    const struct comm_attrs *attrs = &op_list->first.attrs;
    struct map_slot *clues = map_insert(&state->peer_clues, attrs->group);

    if (clues && attrs->peer < 0)
        clues->number |= CLUE_LACKS_RANGE;
    if (clues && (attrs->names_stranger ||
                  (attrs->named_peer == grouping_process_of(state, op_list)->rank &&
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

    if (!entry->group && (only_two || grouping_source_of(state, entry->op_list)->only_world))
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

static int compare_entries(const void *left, const void *right)
{
    const struct list_entry *a = left, *b = right;
    int order = grouping_compare_owners(a, b);

    return order ? order : COMPARE(a->start_ns, b->start_ns);
}

static bool list_entries(struct grouping *state)
{
    const struct import *import = state->import;

    for (size_t i = 0; i < import->op_lists.count; i++) {
        const struct comm_list *op_list = &import->op_lists.items[i];

        if (grouping_is_message(op_list) && grouping_source_of(state, op_list)->chosen &&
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
            .rank = (uint64_t)grouping_process_of(state, op_list)->rank,
            .device = (uint64_t)first->device,
            .handle = first->attrs.handle,
            .start_ns = first->start_ns,
            .op_list = op_list,
            .group = first->attrs.group,
        };

        if (!grouping_source_of(state, op_list)->chosen)
            continue;
        if (grouping_is_message(op_list))
            entry.channel = message_channel(state, &entry);
        if (entry.channel && !ARRAY_PUSH(state->entries, entry))
            return false;
    }
    ARRAY_SORT(state->entries, compare_entries);
    return true;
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

        if ((grouping_is_message(op_list) || op_list->first.attrs.pairs_by_ends) != rely_on_clocks)
            continue;
        if (channel.first->group)
            grouping_pair_group(state, channel);
        else
            group_search_run(state, channel);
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
