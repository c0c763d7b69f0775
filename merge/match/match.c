#include "merge/match/match.h"

#include <stdlib.h>

#include "base/hash.h"
#include "merge/match/join.h"

static int (*const joiners[])(struct join *, struct error *) = {
    [MATCH_MESSAGE] = join_message,
    [MATCH_COLLECTIVE] = join_collective,
    [MATCH_ONE_SIDED] = join_one_sided,
    [MATCH_LAUNCH] = join_launch,
};

struct matcher {
    struct sorter *sorter;
    struct join join;
};

struct matcher *matcher_create(struct trace *trace, const struct sort_budget *budget, int percent)
{
    struct matcher *matcher = calloc(1, sizeof(*matcher));

    if (matcher && (matcher->sorter = sorter_create(budget, percent))) {
        matcher->join.trace = trace;
        return matcher;
    }
    free(matcher);
    return NULL;
}

void matcher_destroy(struct matcher *matcher)
{
    if (!matcher)
        return;
    sorter_destroy(matcher->sorter);
    free(matcher->join.members.items);
    free(matcher);
}

/* Packs a sort key. The kind takes the top two bits, so the group's lowest two move into the second
 * part. */
static struct sort_key key_of(enum match_kind kind, int64_t group, uint64_t channel, int64_t number)
{
    return (struct sort_key){{(uint64_t)kind << 62 | (uint64_t)group >> 2,
                              (uint64_t)group << 62 ^ channel, (uint64_t)number}};
}

static bool has_all(const struct fields *fields, uint64_t mask)
{
    return (fields->present & mask) == mask;
}

/* Computes a key for a message's sender and receiver that is the same at both ends. MPI's ends are
 * ranks of the job. NCCL's are ranks of the communicator, since one process can hold several. */
static bool find_channel(const struct event *event, uint64_t *channel)
{
    const int64_t *value = event->fields.value;
    bool sends = event_op(event) == OP_SEND;

    if (has_all(&event->fields, FIELD_BIT(FIELD_GROUP_RANK) | FIELD_BIT(FIELD_PEER)))
        *channel = hash_pair((uint64_t)value[sends ? FIELD_GROUP_RANK : FIELD_PEER],
                             (uint64_t)value[sends ? FIELD_PEER : FIELD_GROUP_RANK]);
    else if (has_all(&event->fields,
                     FIELD_BIT(FIELD_SRC) | FIELD_BIT(FIELD_DST) | FIELD_BIT(FIELD_TAG)))
        *channel = hash_pair((uint64_t)value[FIELD_SRC] << 32 ^ (uint64_t)value[FIELD_DST],
                             (uint64_t)value[FIELD_TAG]);
    else
        return false;
    return true;
}

/* Computes the key that a communication event shares with its partners. Returns false if the event
 * lacks the fields that would prove who those are. */
static bool communication_key(const struct event *event, uint32_t rank, struct sort_key *key)
{
    const int64_t *value = event->fields.value;
    enum op_family family = op_family(event_op(event));
    /* NCCL has separate sequence numbers for each kind of collective. */
    uint64_t channel = event->category == CATEGORY_NCCL ? event_op(event) : 0;

    if (family == FAMILY_ONE_SIDED) {
        *key = key_of(MATCH_ONE_SIDED, 0, rank, event->start_ns);
        return true;
    }
    if (!has_all(&event->fields, FIELD_BIT(FIELD_GROUP) | FIELD_BIT(FIELD_SEQ)) ||
        (family == FAMILY_MESSAGE && !find_channel(event, &channel)))
        return false;
    /* It also numbers the replays of each call in a CUDA graph separately. */
    if (event->category == CATEGORY_NCCL && fields_has(&event->fields, FIELD_TAG))
        channel = hash_pair(channel, (uint64_t)value[FIELD_TAG]);
    *key = key_of(family == FAMILY_MESSAGE ? MATCH_MESSAGE : MATCH_COLLECTIVE, value[FIELD_GROUP],
                  channel, value[FIELD_SEQ]);
    return true;
}

/* This and add_to_transfer() return what matcher_add() does. */
static int add_to_launch(struct matcher *matcher, const struct event *event, struct error *err)
{
    const struct fields *fields = &event->fields;
    int64_t correlation =
        fields_get(fields, FIELD_CORRELATION, fields_get(fields, FIELD_STALLED, 0));
    uint64_t process = (uint32_t)fields_get(fields, FIELD_PROCESS, 0);
    int64_t rank = trace_rank_of(matcher->join.trace, event);
    struct sort_key key = key_of(MATCH_LAUNCH, rank << 2, process, correlation);

    /* A copy without a correlation id becomes a launch of its own, so that it still counts towards
     * its link's bandwidth. */
    if (correlation <= 0 && event->category == CATEGORY_GPU_MEMCPY)
        key = key_of(MATCH_LAUNCH, rank << 2, UINT64_C(1) << 32 | event->track, event->start_ns);
    else if (correlation <= 0)
        return 0;
    int rc = sorter_add_event(matcher->sorter, key, event, err);
    return rc < 0 ? rc : 1;
}

static int add_to_transfer(struct matcher *matcher, const struct event *event, struct error *err)
{
    const struct fields *fields = &event->fields;
    struct sort_key key;

    if (fields_has(fields, FIELD_CANCELLED) ||
        (fields_has(fields, FIELD_ERROR) && event_op(event) != OP_RECV))
        return 0;
    if (!communication_key(event, trace_rank_of(matcher->join.trace, event), &key)) {
        matcher->join.totals.unmatched += !fields_has(fields, FIELD_ERROR);
        return 0;
    }
    int rc = sorter_add_event(matcher->sorter, key, event, err);
    return rc < 0 ? rc : 1;
}

int matcher_add(struct matcher *matcher, const struct event *event, struct error *err)
{
    if (event->shape != SHAPE_SLICE)
        return 0;
    if (!event_communicates(event))
        return add_to_launch(matcher, event, err);
    int taken = add_to_transfer(matcher, event, err);

    if (taken < 0 || event->category != CATEGORY_KERNEL)
        return taken;
    /* A communication kernel also belongs to a launch. A copy of it carries that arrow. Launches
     * are joined last, so the copy reaches the timeline right after its kernel. */
    struct event launched = *event;

    launched.shape = SHAPE_ARROWS;
    int rc = add_to_launch(matcher, &launched, err);
    return rc < 0 ? rc : taken;
}

/* Joins the members that were gathered under `key`, and hands them to the observer. */
static int finish_group(struct join *join, struct sort_key key, struct error *err)
{
    const struct match_observer *observer = join->observer;
    struct match match = {key.part[0] >> 62, join->members.items, join->members.count};
    int rc = match.count ? joiners[match.kind](join, err) : 0;

    if (rc == 0 && match.count)
        rc = observer->on_match(observer->context, &match, err);
    for (size_t i = 0; i < match.count && rc == 0; i++)
        rc = join_emit(join, &match.members[i], err);
    join->members.count = 0;
    return rc;
}

int matcher_run(struct matcher *matcher, const struct match_observer *observer,
                struct match_totals *totals, struct error *err)
{
    struct join *join = &matcher->join;
    struct sorted_record record;
    struct sort_key key = {{0}};
    int rc = sorter_rewind(matcher->sorter, err);

    join->observer = observer;
    while (rc == 0 && (rc = sorter_next(matcher->sorter, &record, err)) > 0) {
        rc = sort_key_equal(key, record.key) ? 0 : finish_group(join, key, err);
        key = record.key;
        if (!ARRAY_RESERVE(join->members, 1))
            return error_no_memory(err);

        struct match_member *member = &join->members.items[join->members.count++];
        event_unpack(&member->event, record.data);
        member->arrows = (struct arrows){0};
    }
    if (rc == 0)
        rc = finish_group(join, key, err);
    *totals = join->totals;
    return rc;
}
