/* The state that the files behind infer_groups.h share, and the steps by which they pair the
 * members of a group with its leader. A failure shows in the trace or the staging buffer. Not
 * thread-safe. */
#ifndef MERGE_REPAIR_GROUPING_H
#define MERGE_REPAIR_GROUPING_H

#include "merge/repair/differences.h"
#include "merge/repair/offset_fit.h"
#include "merge/repair/pairing.h"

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

static inline const struct import_process *grouping_process_of(const struct grouping *state,
                                                               const struct comm_list *op_list)
{
    return &state->import->processes.items[op_list->first.process];
}

static inline const struct import_source *grouping_source_of(const struct grouping *state,
                                                             const struct comm_list *op_list)
{
    return &state->import->sources.items[grouping_process_of(state, op_list)->source];
}

static inline bool grouping_is_message(const struct comm_list *op_list)
{
    return op_family(op_list->first.attrs.op) == FAMILY_MESSAGE;
}

/* Orders entries by their channel, and then by whose they are. */
int grouping_compare_owners(const struct list_entry *a, const struct list_entry *b);

/* Returns the entries from `first` on that have its channel and owner. */
struct entry_range grouping_range_at(struct list_entry *first, struct list_entry *limit);

/* Counts the operations of a range. */
size_t grouping_size_of(struct entry_range range);

/* Reads a range's operations into loaded[side]. After a failure the result is empty, and the error
 * is in the trace or the staging buffer. */
struct rank_ops grouping_load(struct grouping *state, struct entry_range range, int side);

/* Writes the operations back to the staging buffer. */
void grouping_save(struct grouping *state, struct entry_range range, const struct rank_ops *loaded);

/* Loads a member into `other`, and finds its pairs with the leader. Returns whether it has any. */
bool grouping_find_pairs(struct grouping *state, const struct leader_turn *turn,
                         struct entry_range range, enum pairing_basis basis, struct rank_ops *other,
                         struct pairing_result *result);

/* Returns how badly the pairs that grouping_find_pairs() found fit. */
struct pairing_misfit grouping_misfit(const struct grouping *state, const struct leader_turn *turn,
                                      const struct rank_ops *other,
                                      const struct pairing_result *result);

/* Pairs a member with the leader, and gives each new pair the number of its place in the leader's
 * list. Returns whether there was any. */
bool grouping_pair_with(struct grouping *state, const struct leader_turn *turn,
                        struct entry_range range, enum pairing_basis basis);

/* Gives the members' operations their group, and offsets their numbers past those that the group's
 * other channels use. With `excluded`, which is indexed by number, only operations that are paired
 * and not excluded get the group. */
void grouping_assign(struct grouping *state, struct group_label group, size_t numbers,
                     const bool *excluded);

/* Adds a member to the current group. Returns false when out of memory. */
bool grouping_add_member(struct grouping *state, struct entry_range range);

/* Chooses the leader: the sender for messages, and otherwise the longest range that is not done
 * yet. The result is empty if there is none. */
struct entry_range grouping_leader(struct entry_range channel);

/* Lets the other members lead in turn, since they may share collectives outside the first leader's
 * window. `numbers` is how many are in use so far; returns the new count. */
size_t grouping_pair_the_rest(struct grouping *state, struct entry_range first_leader,
                              enum pairing_basis basis, size_t numbers);

/* Pairs a channel whose group is known. */
void grouping_pair_group(struct grouping *state, struct entry_range channel);

#define GROUPING_RANGES_EACH(range, channel)                                           \
    for (struct entry_range range = grouping_range_at((channel).first, (channel).end); \
         (range).first < (channel).end; (range) = grouping_range_at((range).end, (channel).end))

#endif
