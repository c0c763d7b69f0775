/* Who belongs to each communicator, and how far each member has come on it. */
#include <stdlib.h>

#include "analysis/hang/model.h"
#include "base/hash.h"
#include "base/text.h"

static struct tally *find_tally(struct hang_model *model, uint64_t group, int place, int rank,
                                enum op op, int64_t tag)
{
    uint64_t key = hash_pair(group, (uint64_t)place << 8 | op);
    struct map_slot *slot =
        map_insert(&model->tally_by_key, tag == NONE ? key : hash_pair(key, (uint64_t)tag));

    if (slot && !slot->number &&
        ARRAY_PUSH(model->tallies, (struct tally){group, place, rank, op, tag, .enqueued = NONE,
                                                  .started = NONE, .finished = NONE}))
        slot->number = model->tallies.count;
    model->trace->failed |= !slot || !slot->number;
    return slot && slot->number ? &model->tallies.items[slot->number - 1] : NULL;
}

/* A collective has its number. Messages are numbered by peer and tag, so here they are counted. */
static void advance(int64_t *number, const struct event *event)
{
    if (op_family(event_op(event)) == FAMILY_MESSAGE)
        ++*number;
    else
        *number = MAX(*number, MIN(fields_get(&event->fields, FIELD_SEQ, NONE), EVENT_MAX_NS));
}

static void count_call(struct tally *tally, const struct event *event)
{
    bool is_open = fields_has(&event->fields, FIELD_UNFINISHED);

    if (!tally->is_nccl || fields_has(&event->fields, FIELD_ENQUEUED)) {
        advance(&tally->enqueued, event);
        tally->called_ns = MAX(tally->called_ns, event->start_ns);
    }
    if (tally->is_nccl &&
        (fields_has(&event->fields, FIELD_ENQUEUED) || !(is_open || queue_is_confirmed(event))))
        return;
    advance(&tally->started, event);
    if (!is_open)
        advance(&tally->finished, event);
}

static void take_creation(struct hang_model *model, const struct event *event, int rank)
{
    struct tally *tally = find_tally(model, (uint64_t)event->fields.value[FIELD_NEW_GROUP], rank,
                                     rank, OP_NONE, NONE);

    if (!tally)
        return;
    tally->called_ns = MAX(tally->called_ns, event->start_ns);
    tally->members = (uint32_t)fields_get(&event->fields, FIELD_MEMBERS, 0);
}

void tallies_take(struct hang_model *model, const struct event *event)
{
    const struct fields *fields = &event->fields;
    bool is_nccl = event->category == CATEGORY_NCCL;
    enum op op = event_op(event);

    if ((!is_nccl && event->category != CATEGORY_MPI) || op == OP_NETWORK)
        return;
    int rank = (int)trace_rank_of(model->trace, event);
    bool is_counted = op_family(op) == FAMILY_COLLECTIVE || op_family(op) == FAMILY_MESSAGE;
    int64_t tag = is_nccl && op_family(op) == FAMILY_COLLECTIVE
                      ? MIN(fields_get(fields, FIELD_TAG, NONE), EVENT_MAX_NS)
                      : NONE;

    if (fields_has(fields, FIELD_NEW_GROUP))
        take_creation(model, event, rank);
    if (!fields_has(fields, FIELD_GROUP))
        return;
    struct tally *tally = find_tally(model, (uint64_t)fields->value[FIELD_GROUP],
                                     (int)fields_get(fields, FIELD_GROUP_RANK, rank), rank,
                                     is_counted ? tallies_op(op, is_nccl) : OP_NONE, tag);
    if (!tally)
        return;
    tally->rank = MIN(tally->rank, rank);
    tally->is_nccl = is_nccl;
    tally->group_size = MAX(tally->group_size, fields_get(fields, FIELD_GROUP_SIZE, 0));
    if (is_counted)
        count_call(tally, event);
    else if (is_nccl)
        tally->called_ns = MAX(tally->called_ns, event->start_ns);
}

static void add_members(struct hang_model *model, uint64_t group, struct text_range range)
{
    int64_t last = MIN(range.last, (int64_t)model->trace->ranks.count - 1);

    for (int64_t rank = range.first; rank <= last; rank += range.stride)
        find_tally(model, group, (int)rank, (int)rank, OP_NONE, NONE);
}

static void add_listed_members(struct hang_model *model, uint64_t group, const char *list)
{
    for (size_t left = model->trace->ranks.count; *list && left; left--)
        add_members(model, group, text_take_range(&list));
}

/* A rank that has recorded nothing on a communicator may still be known to belong to it. */
static void add_unseen_members(struct hang_model *model)
{
    struct map done = {0};

    for (size_t i = 0, seen = model->tallies.count; i < seen; i++) {
        struct tally tally = model->tallies.items[i];
        bool is_world = (tally.group & GROUP_WORLD_MASK) == GROUP_WORLD_MASK;
        struct map_slot *slot = map_insert(&done, hash_pair(tally.group, tally.members));

        model->trace->failed |= !slot;
        if (!slot || slot->number++)
            continue;
        if (is_world)
            add_members(model, tally.group, (struct text_range){0, INT32_MAX, 1});
        add_listed_members(model, tally.group, trace_name(model->trace, tally.members));
    }
    map_free(&done);
}

static int compare_groups(const void *a, const void *b)
{
    return COMPARE(((const struct tally *)a)->group, ((const struct tally *)b)->group);
}

static int compare_tallies(const void *left, const void *right)
{
    const struct tally *a = left, *b = right;

    if (a->group != b->group)
        return COMPARE(a->group, b->group);
    if (a->place != b->place)
        return COMPARE(a->place, b->place);
    return a->op != b->op ? COMPARE(a->op, b->op) : COMPARE(a->tag, b->tag);
}

void tallies_settle(struct hang_model *model)
{
    add_unseen_members(model);
    map_free(&model->tally_by_key);
    ARRAY_SORT(model->tallies, compare_tallies);
    for (size_t i = model->tallies.count; i-- > 1;) {
        struct tally *tally = &model->tallies.items[i], *before = tally - 1;

        if (before->group == tally->group && before->place == tally->place)
            before->called_ns = MAX(before->called_ns, tally->called_ns);
    }
}

/* Once settled. NULL if the call's member has none of its kind. */
static struct tally *tally_of(const struct hang_model *model, const struct call *call)
{
    struct tally wanted = {call->group, call->place, .op = tallies_op(call->op, call->is_nccl),
                           .tag =
                               call->is_nccl && call->kind == CALL_COLLECTIVE ? call->tag : NONE};

    if (!model->tallies.count)
        return NULL;
    return bsearch(&wanted, model->tallies.items, model->tallies.count, sizeof(wanted),
                   compare_tallies);
}

int64_t tallies_finished(const struct hang_model *model, const struct call *call)
{
    const struct tally *tally = tally_of(model, call);
    return tally ? tally->finished : NONE;
}

void tallies_add_end(struct hang_model *model, const struct call *call)
{
    struct tally *tally = tally_of(model, call);

    if (!tally)
        return;
    tally->finished =
        call->kind == CALL_MESSAGE ? tally->finished + 1 : MAX(tally->finished, call->seq);
    tally->started = MAX(tally->started, tally->finished);
}

void tallies_remove_end(struct hang_model *model, const struct call *call)
{
    struct tally *tally = tally_of(model, call);

    if (!tally)
        return;
    int64_t first_open = call->kind == CALL_MESSAGE ? tally->finished : call->seq;

    tally->finished = MAX(MIN(tally->finished, first_open - 1), NONE);
}

static size_t count_up_to(const struct hang_model *model, uint64_t group)
{
    return array_count_up_to(model->tallies.items, model->tallies.count, sizeof(struct tally),
                             &(struct tally){.group = group}, compare_groups);
}

struct member_walk tallies_of(const struct hang_model *model, uint64_t group)
{
    const struct tally *all = model->tallies.items;

    if (!all)
        return (struct member_walk){0};
    return (struct member_walk){all + (group ? count_up_to(model, group - 1) : 0),
                                all + count_up_to(model, group)};
}

static int compare_places(const void *a, const void *b)
{
    return COMPARE(((const struct tally *)a)->place, ((const struct tally *)b)->place);
}

/* It searches, since a member has a tally for each call in its graphs. */
bool tallies_next_member(struct member_walk *walk, enum op op, int64_t tag,
                         struct member_numbers *member)
{
    const struct tally *first = walk->at;

    if (first == walk->end)
        return false;
    struct tally wanted = {first->group, first->place, .op = op, .tag = tag};
    size_t count = array_count_up_to(first, (size_t)(walk->end - first), sizeof(wanted), &wanted,
                                     compare_places);

    *member =
        (struct member_numbers){first->place, first->rank, first->called_ns,
                                bsearch(&wanted, first, count, sizeof(wanted), compare_tallies)};
    walk->at += count;
    return true;
}
