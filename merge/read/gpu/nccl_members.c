#include "merge/read/gpu/nccl_members.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/hash.h"
#include "merge/read/gpu/correlate.h"

/* The members of a communicator are all created within this, as they wait for each other. */
#define CREATION_NS NS_PER_S

struct nccl_member {
    uint64_t identity, process, group;
    int64_t place, size;
    int64_t first_ns;
    uint32_t rank;
    bool has_serial; /* older stores do not tell a process's communicators apart */
};

void nccl_members_free(struct nccl_members *members)
{
    free(members->all.items);
    map_free(&members->by_identity);
    map_free(&members->ranks);
    map_free(&members->sizes);
}

static uint64_t place_key(const struct event *event, enum field place)
{
    return hash_pair((uint64_t)correlate_field(event, FIELD_GROUP),
                     (uint64_t)correlate_field(event, place));
}

static uint64_t identity_of(const struct trace *trace, const struct event *event)
{
    uint64_t parts[] = {correlate_process(trace, event), place_key(event, FIELD_GROUP_RANK),
                        (uint64_t)correlate_field(event, FIELD_CONTEXT)};
    return hash_bytes(parts, sizeof(parts));
}

bool nccl_members_learn(struct nccl_members *members, const struct trace *trace,
                        const struct event *event)
{
    uint64_t identity = identity_of(trace, event);
    struct map_slot *slot = map_insert(&members->by_identity, identity);

    if (!slot)
        return false;
    if (slot->number) {
        struct nccl_member *known = &members->all.items[slot->number - 1];

        known->first_ns = MIN(known->first_ns, event->start_ns);
        return true;
    }
    struct nccl_member member = {
        .identity = identity,
        .process = correlate_process(trace, event),
        .group = (uint64_t)correlate_field(event, FIELD_GROUP),
        .place = correlate_field(event, FIELD_GROUP_RANK),
        .size = correlate_field(event, FIELD_GROUP_SIZE),
        .first_ns = event->start_ns,
        .rank = trace_rank_of(trace, event),
        .has_serial = fields_has(&event->fields, FIELD_CONTEXT),
    };

    if (!ARRAY_PUSH(members->all, member))
        return false;
    slot->number = members->all.count;
    return true;
}

/* Some members that lie together in `all`. */
struct party {
    struct nccl_member *first;
    size_t count;
};

static int compare_ranks(const void *left, const void *right)
{
    const struct nccl_member *a = left, *b = right;

    if (a->process != b->process)
        return COMPARE(a->process, b->process);
    return a->place != b->place ? COMPARE(a->place, b->place) : COMPARE(a->identity, b->identity);
}

static int compare_times(const void *left, const void *right)
{
    const struct nccl_member *a = left, *b = right;
    return a->first_ns != b->first_ns ? COMPARE(a->first_ns, b->first_ns) : compare_ranks(a, b);
}

static int compare_places(const void *left, const void *right)
{
    const struct nccl_member *a = left, *b = right;

    if (a->group != b->group)
        return COMPARE(a->group, b->group);
    return a->place != b->place ? COMPARE(a->place, b->place) : compare_ranks(a, b);
}

static void sort_party(struct party party, int (*compare)(const void *, const void *))
{
    qsort(party.first, party.count, sizeof(*party.first), compare);
}

static struct party group_at(const struct nccl_members *members, size_t at)
{
    struct party party = {&members->all.items[at], 1};

    while (at + party.count < members->all.count &&
           party.first[party.count].group == party.first->group)
        party.count++;
    return party;
}

/* These two take a party that is sorted by place. */
static bool shares_a_place(struct party party)
{
    for (size_t i = 1; i < party.count; i++) {
        if (party.first[i].has_serial && party.first[i].place == party.first[i - 1].place)
            return true;
    }
    return false;
}

static bool is_in_job_order(struct party party)
{
    for (size_t i = 1; i < party.count; i++) {
        if (party.first[i].rank < party.first[i - 1].rank)
            return false;
    }
    return true;
}

/* Whether it is whole communicators, one after another. */
static bool is_in_blocks(struct party party, size_t size)
{
    uint64_t place = 0;

    for (size_t i = 0; i < party.count; i++) {
        if ((uint64_t)party.first[i].place != place)
            return false;
        place = place + 1 < size ? place + 1 : 0;
    }
    return place == 0;
}

static bool has_process(struct party party, uint64_t process)
{
    for (size_t i = 0; i < party.count; i++) {
        if (party.first[i].process == process)
            return true;
    }
    return false;
}

/* Of a party that is sorted by time, those that were made together with the first. They end at a
 * long pause, or at a clear one after which one of their processes makes another. */
static struct party first_wave(struct party rest, size_t size)
{
    struct party wave = {rest.first, size};

    for (; wave.count < rest.count; wave.count += size) {
        const struct nccl_member *next = rest.first + wave.count;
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

static uint64_t group_of_its_own(const struct nccl_member *member)
{
    uint64_t parts[] = {member->group, member->process, (uint64_t)member->place,
                        (uint64_t)member->first_ns};
    return hash_bytes(parts, sizeof(parts)) & ~GROUP_WORLD_MASK;
}

/* Shrinking keeps the parent's order. If that is the job's, blocks of ranks can be divided in only
 * one way. Returns the number of members that are left alone. */
static size_t divide_wave(struct party wave, size_t size, bool parent_is_in_order)
{
    bool is_one = wave.count == size;

    sort_party(wave, is_one ? compare_places : compare_ranks);
    bool is_clear = is_in_blocks(wave, size) && (is_one || parent_is_in_order);
    uint64_t group = 0;

    for (size_t i = 0; i < wave.count; i++) {
        if (!is_clear || wave.first[i].place == 0)
            group = group_of_its_own(&wave.first[i]);
        wave.first[i].group = group;
    }
    return is_clear ? 0 : wave.count;
}

static size_t divide(struct party rest, size_t largest_out_of_order)
{
    size_t size = (size_t)CLAMP(rest.first->size, 1, (int64_t)rest.count + 1), alone = 0;

    sort_party(rest, compare_times);
    while (rest.count) {
        struct party wave = first_wave(rest, size);

        alone += divide_wave(wave, size, largest_out_of_order <= size);
        rest = (struct party){rest.first + wave.count, rest.count - wave.count};
    }
    return alone;
}

static size_t divide_all(struct nccl_members *members)
{
    size_t largest_out_of_order = 0, alone = 0;
    struct party party;

    ARRAY_SORT(members->all, compare_places);
    for (size_t at = 0; at < members->all.count; at += party.count) {
        party = group_at(members, at);
        if (!shares_a_place(party) && !is_in_job_order(party))
            largest_out_of_order = MAX(largest_out_of_order, party.count);
    }
    for (size_t at = 0; at < members->all.count; at += party.count) {
        party = group_at(members, at);
        if (shares_a_place(party))
            alone += divide(party, largest_out_of_order);
    }
    return alone;
}

bool nccl_members_settle(struct nccl_members *members, struct trace *trace)
{
    size_t alone = divide_all(members);

    if (alone)
        trace_note(
            trace, "",
            "NCCL gave one id to several communicators of one size, as it does when they are "
            "shrunk from one parent; the operations of %zu of their members are unmatched, "
            "and missing from the links; make them with ncclCommSplit to have them matched",
            alone);
    for (const struct nccl_member *m = members->all.items; m < ARRAY_END(members->all); m++) {
        struct map_slot *rank =
            map_insert(&members->ranks, hash_pair(m->group, (uint64_t)m->place));
        struct map_slot *size = map_insert(&members->sizes, m->group);

        if (!rank || !size)
            return false;
        rank->number = m->rank + UINT64_C(1);
        size->number = MAX(size->number, (uint32_t)m->place + UINT64_C(1));
        map_find(&members->by_identity, m->identity)->number = m->group;
    }
    return true;
}

void nccl_members_regroup(const struct nccl_members *members, const struct trace *trace,
                          struct event *event)
{
    const struct map_slot *group = map_find(&members->by_identity, identity_of(trace, event));

    if (group)
        fields_set(&event->fields, FIELD_GROUP, (int64_t)group->number);
    event->fields.present &= ~FIELD_BIT(FIELD_CONTEXT);
}

static void set_job_rank(const struct nccl_members *members, struct event *event, enum field field,
                         enum field from)
{
    const struct map_slot *rank = map_find(&members->ranks, place_key(event, from));

    if (rank)
        fields_set(&event->fields, field, (int64_t)rank->number - 1);
}

/* NCCL counts the items that one rank has in these. */
static bool has_a_part_for_each_rank(enum op op)
{
    return op == OP_ALLGATHER || op == OP_REDUCE_SCATTER || op == OP_ALLTOALL || op == OP_GATHER ||
           op == OP_SCATTER;
}

void nccl_members_complete(const struct nccl_members *members, struct event *event)
{
    const struct map_slot *size =
        map_find(&members->sizes, (uint64_t)correlate_field(event, FIELD_GROUP));
    enum op op = event_op(event);

    if (op == OP_SEND || op == OP_RECV || op == OP_NETWORK) {
        set_job_rank(members, event, op == OP_RECV ? FIELD_DST : FIELD_SRC, FIELD_GROUP_RANK);
        set_job_rank(members, event, op == OP_RECV ? FIELD_SRC : FIELD_DST, FIELD_PEER);
        return;
    }
    if (fields_has(&event->fields, FIELD_PEER))
        set_job_rank(members, event, FIELD_ROOT, FIELD_PEER);
    event->fields.present &= ~FIELD_BIT(FIELD_PEER);
    /* NCCL before 2.27 does not give the size. */
    if (!fields_has(&event->fields, FIELD_GROUP_SIZE) && size)
        fields_set(&event->fields, FIELD_GROUP_SIZE, (int64_t)size->number);
    if (has_a_part_for_each_rank(op))
        fields_set(&event->fields, FIELD_BYTES,
                   (int64_t)((uint64_t)correlate_field(event, FIELD_BYTES) *
                             (uint64_t)correlate_field(event, FIELD_GROUP_SIZE)));
}
