#include "merge/read/gpu/nccl_members.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "merge/read/gpu/correlate.h"

/* The members of a communicator are all created within this time, since they wait for each
 * other. */
#define CREATION_NS NS_PER_S

/* One process's membership of one communicator. */
struct comm_member {
    uint64_t identity, process, group;
    int64_t index, size; /* its rank in the communicator, and the size of that */
    int64_t first_ns;
    uint32_t rank;
    bool has_serial; /* stores from older versions do not tell a process's communicators apart */
};

void nccl_members_free(struct nccl_members *members)
{
    free(members->all.items);
    map_free(&members->by_identity);
    map_free(&members->ranks);
    map_free(&members->sizes);
}

static uint64_t member_key(const struct event *event, enum field index)
{
    return hash_pair((uint64_t)field_or_0(event, FIELD_GROUP), (uint64_t)field_or_0(event, index));
}

static uint64_t identity_of(const struct trace *trace, const struct event *event)
{
    uint64_t parts[] = {correlate_process(trace, event), member_key(event, FIELD_GROUP_RANK),
                        (uint64_t)field_or_0(event, FIELD_CONTEXT)};
    return hash_bytes(parts, sizeof(parts));
}

bool nccl_members_learn(struct nccl_members *members, const struct event *event)
{
    uint64_t identity = identity_of(members->trace, event);
    uint64_t number = map_get(&members->by_identity, identity);

    if (number) {
        struct comm_member *known = &members->all.items[number - 1];

        known->first_ns = MIN(known->first_ns, event->start_ns);
        return true;
    }
    struct comm_member member = {
        .identity = identity,
        .process = correlate_process(members->trace, event),
        .group = (uint64_t)field_or_0(event, FIELD_GROUP),
        .index = field_or_0(event, FIELD_GROUP_RANK),
        .size = field_or_0(event, FIELD_GROUP_SIZE),
        .first_ns = event->start_ns,
        .rank = trace_rank_of(members->trace, event),
        .has_serial = has_field(event, FIELD_CONTEXT),
    };

    return ARRAY_PUSH(members->all, member) &&
           map_set(&members->by_identity, identity, members->all.count);
}

/* A range of the array `all`. */
struct member_range {
    struct comm_member *first;
    size_t count;
};

static int compare_ranks(const void *left, const void *right)
{
    const struct comm_member *a = left, *b = right;

    if (a->process != b->process)
        return COMPARE(a->process, b->process);
    return a->index != b->index ? COMPARE(a->index, b->index) : COMPARE(a->identity, b->identity);
}

static int compare_times(const void *left, const void *right)
{
    const struct comm_member *a = left, *b = right;
    return a->first_ns != b->first_ns ? COMPARE(a->first_ns, b->first_ns) : compare_ranks(a, b);
}

static int compare_indexes(const void *left, const void *right)
{
    const struct comm_member *a = left, *b = right;

    if (a->group != b->group)
        return COMPARE(a->group, b->group);
    return a->index != b->index ? COMPARE(a->index, b->index) : compare_ranks(a, b);
}

static void sort_range(struct member_range range, int (*compare)(const void *, const void *))
{
    qsort(range.first, range.count, sizeof(*range.first), compare);
}

static struct member_range group_at(const struct nccl_members *members, size_t at)
{
    struct member_range range = {&members->all.items[at], 1};

    while (at + range.count < members->all.count &&
           range.first[range.count].group == range.first->group)
        range.count++;
    return range;
}

/* These two take a range that is sorted by rank in the group. */
static bool shares_an_index(struct member_range range)
{
    for (size_t i = 1; i < range.count; i++) {
        if (range.first[i].has_serial && range.first[i].index == range.first[i - 1].index)
            return true;
    }
    return false;
}

static bool is_in_job_order(struct member_range range)
{
    for (size_t i = 1; i < range.count; i++) {
        if (range.first[i].rank < range.first[i - 1].rank)
            return false;
    }
    return true;
}

/* Whether the range is whole communicators of this size, one after another. */
static bool is_in_blocks(struct member_range range, size_t size)
{
    uint64_t index = 0;

    for (size_t i = 0; i < range.count; i++) {
        if ((uint64_t)range.first[i].index != index)
            return false;
        index = index + 1 < size ? index + 1 : 0;
    }
    return index == 0;
}

static bool has_process(struct member_range range, uint64_t process)
{
    for (size_t i = 0; i < range.count; i++) {
        if (range.first[i].process == process)
            return true;
    }
    return false;
}

/* Returns the members that were created together with the first of a range that is sorted by time.
 * They end at a long pause, or at a clear pause after which one of their processes creates another
 * communicator. */
static struct member_range first_wave(struct member_range rest, size_t size)
{
    struct member_range wave = {rest.first, size};

    for (; wave.count < rest.count; wave.count += size) {
        const struct comm_member *next = rest.first + wave.count;
        int64_t pause_ns = next->first_ns - next[-1].first_ns;

        if (pause_ns <= next[-1].first_ns - rest.first->first_ns)
            continue;
        if (pause_ns > CREATION_NS)
            return wave;
        for (size_t i = 0; i < MIN(size, rest.count - wave.count); i++) {
            if (has_process(wave, next[i].process))
                return wave;
        }
    }
    return rest;
}

static uint64_t group_of_its_own(const struct comm_member *member)
{
    uint64_t parts[] = {member->group, member->process, (uint64_t)member->index,
                        (uint64_t)member->first_ns};
    return hash_bytes(parts, sizeof(parts)) & ~GROUP_WORLD_MASK;
}

/* Divides members that were created together into communicators. Shrinking keeps the parent's order
 * of ranks, so if that is the job's order, there is only one way to divide them into blocks.
 * Returns how many members had to get a group of their own. */
static size_t divide_wave(struct member_range wave, size_t size, bool parent_is_in_order)
{
    bool is_one = wave.count == size;

    sort_range(wave, is_one ? compare_indexes : compare_ranks);
    bool is_clear = is_in_blocks(wave, size) && (is_one || parent_is_in_order);
    uint64_t group = 0;

    for (size_t i = 0; i < wave.count; i++) {
        if (!is_clear || wave.first[i].index == 0)
            group = group_of_its_own(&wave.first[i]);
        wave.first[i].group = group;
    }
    return is_clear ? 0 : wave.count;
}

static size_t divide(struct member_range rest, size_t largest_out_of_order)
{
    size_t size = (size_t)CLAMP(rest.first->size, 1, (int64_t)rest.count + 1), alone = 0;

    sort_range(rest, compare_times);
    while (rest.count) {
        struct member_range wave = first_wave(rest, size);

        alone += divide_wave(wave, size, largest_out_of_order <= size);
        rest = (struct member_range){rest.first + wave.count, rest.count - wave.count};
    }
    return alone;
}

static size_t divide_all(struct nccl_members *members)
{
    size_t largest_out_of_order = 0, alone = 0;
    struct member_range range;

    ARRAY_SORT(members->all, compare_indexes);
    for (size_t at = 0; at < members->all.count; at += range.count) {
        range = group_at(members, at);
        if (!shares_an_index(range) && !is_in_job_order(range))
            largest_out_of_order = MAX(largest_out_of_order, range.count);
    }
    for (size_t at = 0; at < members->all.count; at += range.count) {
        range = group_at(members, at);
        if (shares_an_index(range))
            alone += divide(range, largest_out_of_order);
    }
    return alone;
}

bool nccl_members_settle(struct nccl_members *members)
{
    size_t alone = divide_all(members);

    if (alone)
        trace_note(
            members->trace, "",
            "NCCL gave one id to several communicators of one size, as it does when they are "
            "shrunk from one parent; the operations of %zu of their members are unmatched, "
            "and missing from the links; make them with ncclCommSplit to have them matched",
            alone);
    for (const struct comm_member *m = members->all.items; m < ARRAY_END(members->all); m++) {
        uint64_t size = MAX(map_get(&members->sizes, m->group), (uint32_t)m->index + UINT64_C(1));

        if (!map_set(&members->ranks, hash_pair(m->group, (uint64_t)m->index),
                     m->rank + UINT64_C(1)) ||
            !map_set(&members->sizes, m->group, size))
            return false;
        map_find(&members->by_identity, m->identity)->number = m->group;
    }
    return true;
}

void nccl_members_regroup(const struct nccl_members *members, struct event *event)
{
    const struct map_slot *group =
        map_find(&members->by_identity, identity_of(members->trace, event));

    if (group)
        fields_set(&event->fields, FIELD_GROUP, (int64_t)group->number);
    event->fields.present &= ~FIELD_BIT(FIELD_CONTEXT);
}

static void set_job_rank(const struct nccl_members *members, struct event *event, enum field field,
                         enum field from)
{
    const struct map_slot *rank = map_find(&members->ranks, member_key(event, from));

    if (rank)
        fields_set(&event->fields, field, (int64_t)rank->number - 1);
}

/* For these operations, NCCL's count is that of one rank's part. */
static bool has_a_part_for_each_rank(enum op op)
{
    return op == OP_ALLGATHER || op == OP_REDUCE_SCATTER || op == OP_ALLTOALL || op == OP_GATHER ||
           op == OP_SCATTER;
}

void nccl_members_complete(const struct nccl_members *members, struct event *event)
{
    const struct map_slot *size =
        map_find(&members->sizes, (uint64_t)field_or_0(event, FIELD_GROUP));
    enum op op = event_op(event);

    if (op == OP_SEND || op == OP_RECV || op == OP_NETWORK) {
        set_job_rank(members, event, op == OP_RECV ? FIELD_DST : FIELD_SRC, FIELD_GROUP_RANK);
        set_job_rank(members, event, op == OP_RECV ? FIELD_SRC : FIELD_DST, FIELD_PEER);
        return;
    }
    if (has_field(event, FIELD_PEER))
        set_job_rank(members, event, FIELD_ROOT, FIELD_PEER);
    event->fields.present &= ~FIELD_BIT(FIELD_PEER);
    /* NCCL before 2.27 does not give the size. */
    if (!has_field(event, FIELD_GROUP_SIZE) && size)
        fields_set(&event->fields, FIELD_GROUP_SIZE, (int64_t)size->number);
    if (has_a_part_for_each_rank(op))
        fields_set(&event->fields, FIELD_BYTES,
                   (int64_t)((uint64_t)field_or_0(event, FIELD_BYTES) *
                             (uint64_t)field_or_0(event, FIELD_GROUP_SIZE)));
}
