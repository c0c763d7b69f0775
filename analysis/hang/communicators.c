/* Tracks which ranks belong to each communicator, and the last operation that each of them has
 * enqueued, started and finished there. A rank whose numbers are behind an open collective's is
 * missing from it. */
#include <stdlib.h>

#include "analysis/hang/model.h"
#include "base/text.h"

/* Finds or adds a counter. The pointer is valid until the next call, and NULL when out of
 * memory. */
static struct seq_counter *find_counter(struct hang_model *model, uint64_t group, int group_rank,
                                        int rank, enum op op, int64_t tag)
{
    uint64_t key = hash_pair(group, (uint64_t)group_rank << 8 | op);
    uint64_t *number = hang_map_number(model, &model->counter_by_key,
                                       tag == NONE ? key : hash_pair(key, (uint64_t)tag));

    if (!*number) {
        HANG_PUSH(model, model->counters,
                  (struct seq_counter){group, group_rank, rank, op, tag, .enqueued = NONE,
                                       .started = NONE, .finished = NONE});
        *number = model->counters.count;
    }
    return model->trace->failed ? NULL : &model->counters.items[*number - 1];
}

/* Moves a counter on to an event. A collective carries its number on the communicator. Messages are
 * numbered per peer and tag, so they are counted instead. */
static void advance(int64_t *number, const struct event *event)
{
    if (op_family(event_op(event)) == FAMILY_MESSAGE)
        ++*number;
    else
        *number = MAX(*number, MIN(fields_get(&event->fields, FIELD_SEQ, NONE), EVENT_MAX_NS));
}

/* An MPI call is enqueued and started at once. NCCL has one event for the enqueue, and one for the
 * run. */
static void count_call(struct seq_counter *counter, const struct event *event)
{
    bool is_open = call_is_incomplete(event);
    bool is_enqueue = fields_has(&event->fields, FIELD_ENQUEUED);

    if (!counter->is_nccl || is_enqueue) {
        advance(&counter->enqueued, event);
        counter->called_ns = MAX(counter->called_ns, event->start_ns);
    }
    if (counter->is_nccl && (is_enqueue || !(is_open || nccl_run_is_confirmed(event))))
        return;
    advance(&counter->started, event);
    if (!is_open)
        advance(&counter->finished, event);
}

/* Records that a rank is a member of the communicator that this call has created. */
static void take_creation(struct hang_model *model, const struct event *event, int rank)
{
    struct seq_counter *counter = find_counter(
        model, (uint64_t)event->fields.value[FIELD_NEW_GROUP], rank, rank, OP_NONE, NONE);

    if (!counter)
        return;
    counter->called_ns = MAX(counter->called_ns, event->start_ns);
    counter->members = (uint32_t)fields_get(&event->fields, FIELD_MEMBERS, 0);
}

void comms_take(struct hang_model *model, const struct event *event)
{
    const struct fields *fields = &event->fields;
    bool is_nccl = event->category == CATEGORY_NCCL;
    enum op op = event_op(event);

    if ((!is_nccl && event->category != CATEGORY_MPI && !event_is_hooked(event)) ||
        op == OP_NETWORK)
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
    struct seq_counter *counter =
        find_counter(model, (uint64_t)fields->value[FIELD_GROUP],
                     (int)fields_get(fields, FIELD_GROUP_RANK, rank), rank,
                     is_counted ? counted_op(op, is_nccl) : OP_NONE, tag);
    if (!counter)
        return;
    counter->rank = MIN(counter->rank, rank);
    counter->is_nccl = is_nccl;
    counter->library = call_library(model->trace, event);
    if (event_is_hooked(event))
        counter->members = (uint32_t)fields->value[FIELD_MEMBERS];
    counter->group_size = MAX(counter->group_size, fields_get(fields, FIELD_GROUP_SIZE, 0));
    if (is_counted)
        count_call(counter, event);
    else if (is_nccl)
        counter->called_ns = MAX(counter->called_ns, event->start_ns);
}

/* Adds the ranks of a list such as "0-3,8" as members, as far as the job has them. */
static void add_members(struct hang_model *model, uint64_t group, const char *list)
{
    for (size_t left = model->trace->ranks.count; *list && left; left--) {
        struct text_range range = text_take_range(&list);
        int64_t last = MIN(range.last, (int64_t)model->trace->ranks.count - 1);

        for (int64_t rank = range.first; rank <= last; rank += range.stride)
            find_counter(model, group, (int)rank, (int)rank, OP_NONE, NONE);
    }
}

/* Adds the members that have recorded nothing on a communicator: every rank for the world, and
 * otherwise those that another member listed. */
static void add_unseen_members(struct hang_model *model)
{
    struct map done = {0};

    for (size_t i = 0, seen = model->counters.count; i < seen; i++) {
        struct seq_counter counter = model->counters.items[i];
        bool is_world = (counter.group & GROUP_WORLD_MASK) == GROUP_WORLD_MASK;
        if ((*hang_map_number(model, &done, hash_pair(counter.group, counter.members)))++)
            continue;
        for (int rank = 0; is_world && rank < (int)model->trace->ranks.count; rank++)
            find_counter(model, counter.group, rank, rank, OP_NONE, NONE);
        add_members(model, counter.group, trace_name(model->trace, counter.members));
    }
    map_free(&done);
}

static int compare_counters(const void *left, const void *right)
{
    const struct seq_counter *a = left, *b = right;

    if (a->group != b->group)
        return COMPARE(a->group, b->group);
    if (a->group_rank != b->group_rank)
        return COMPARE(a->group_rank, b->group_rank);
    return a->op != b->op ? COMPARE(a->op, b->op) : COMPARE(a->tag, b->tag);
}

void comms_finish(struct hang_model *model)
{
    add_unseen_members(model);
    map_free(&model->counter_by_key);
    ARRAY_SORT(model->counters, compare_counters);
    for (size_t i = model->counters.count; i-- > 1;) {
        struct seq_counter *counter = &model->counters.items[i], *before = counter - 1;

        if (before->group == counter->group && before->group_rank == counter->group_rank)
            before->called_ns = MAX(before->called_ns, counter->called_ns);
    }
}

/* Returns the call's counter, or NULL if its rank has none of that kind. The counters must be
 * sorted. */
static struct seq_counter *counter_of(const struct hang_model *model, const struct op_call *call)
{
    int64_t tag = call->is_nccl && call->kind == CALL_COLLECTIVE ? call->tag : NONE;
    struct seq_counter wanted = {call->group, call->group_rank,
                                 .op = counted_op(call->op, call->is_nccl), .tag = tag};

    if (!model->counters.count)
        return NULL;
    return bsearch(&wanted, model->counters.items, model->counters.count, sizeof(wanted),
                   compare_counters);
}

int64_t comms_last_finished(const struct hang_model *model, const struct op_call *call)
{
    const struct seq_counter *counter = counter_of(model, call);
    return counter ? counter->finished : NONE;
}

void comms_add_end(struct hang_model *model, const struct op_call *call)
{
    struct seq_counter *counter = counter_of(model, call);

    if (!counter)
        return;
    counter->finished =
        call->kind == CALL_MESSAGE ? counter->finished + 1 : MAX(counter->finished, call->seq);
    counter->started = MAX(counter->started, counter->finished);
}

void comms_remove_end(struct hang_model *model, const struct op_call *call)
{
    struct seq_counter *counter = counter_of(model, call);

    if (!counter)
        return;
    int64_t first_open = call->kind == CALL_MESSAGE ? counter->finished : call->seq;

    counter->finished = MAX(MIN(counter->finished, first_open - 1), NONE);
}

/* Counts the counters of the groups up to and including this one. */
static size_t count_up_to(const struct hang_model *model, uint64_t group)
{
    struct seq_counter last = {group, INT32_MAX, .op = OP_COUNT};

    return array_count_up_to(model->counters.items, model->counters.count, sizeof(last), &last,
                             compare_counters);
}

struct member_walk comms_members(const struct hang_model *model, uint64_t group)
{
    const struct seq_counter *all = model->counters.items;

    if (!all)
        return (struct member_walk){0};
    return (struct member_walk){all + (group ? count_up_to(model, group - 1) : 0),
                                all + count_up_to(model, group)};
}

/* Both lookups are binary searches, since a member has a counter for each call in its CUDA
 * graphs. */
bool comms_next_member(struct member_walk *walk, enum op op, int64_t tag,
                       struct group_member *member)
{
    const struct seq_counter *first = walk->at;

    if (first == walk->end)
        return false;
    struct seq_counter wanted = {first->group, first->group_rank, .op = op, .tag = tag};
    struct seq_counter last = {first->group, first->group_rank, .op = OP_COUNT};
    size_t count = array_count_up_to(first, (size_t)(walk->end - first), sizeof(last), &last,
                                     compare_counters);

    *member =
        (struct group_member){first->group_rank, first->rank, first->called_ns,
                              bsearch(&wanted, first, count, sizeof(wanted), compare_counters)};
    walk->at += count;
    return true;
}
