/* The operations and joints of the model, and their order on each rank. */
#include <stdlib.h>

#include "analysis/pace/model.h"
#include "base/hash.h"

static int compare_numbers(const void *left, const void *right)
{
    return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

int64_t median_of(int64_t *values, size_t count)
{
    array_sort(values, count, sizeof(*values), compare_numbers);
    return count ? values[(count - 1) / 2] : 0;
}

static bool add_operation(struct model *model, const struct joint *joint,
                          struct operation operation)
{
    uint64_t what = hash_pair(hash_pair(joint->op, joint->group), (uint64_t)joint->bytes);
    uint64_t where = hash_pair((uint64_t)joint->src << 32 | joint->dst,
                               op_holds_all(joint->op) ? 0 : operation.rank);
    struct map_slot *kind = map_insert(&model->kinds, hash_pair(what, where));

    if (!kind)
        return false;
    kind->number = kind->number ? kind->number : model->kinds.count;
    operation.kind = (uint32_t)kind->number - 1;
    operation.joint = (uint32_t)model->joints.count;
    return ARRAY_PUSH(model->operations, operation);
}

static struct operation operation_of(const struct trace *trace, const struct event *event)
{
    int64_t slack_ns = fields_get(&event->fields, FIELD_SLACK_NS, 0);
    int64_t transfer_ns = fields_get(&event->fields, FIELD_TRANSFER_NS, 0);
    int64_t ready_ns = event->start_ns + fields_get(&event->fields, FIELD_WAIT_NS, 0);

    return (struct operation){
        .start_ns = event->start_ns,
        .ready_ns = ready_ns,
        .end_ns = ready_ns + transfer_ns,
        .transfer_ns = slack_ns < 0 ? 0 : MAX(transfer_ns - slack_ns, 0),
        .rank = trace_rank_of(trace, event),
        .noticed_late = slack_ns < 0 || slack_ns > transfer_ns / 2,
    };
}

static bool add_message(struct model *model, const struct match *match)
{
    bool in_order = event_op(&match->members[0].event) == OP_SEND;
    const struct event *out = &match->members[!in_order].event;
    struct operation send = operation_of(&model->report->trace, out);
    struct operation receive = operation_of(&model->report->trace, &match->members[in_order].event);
    struct joint joint = {
        .bytes = fields_has(&out->fields, FIELD_BYTES) ? event_bytes(out) : UNKNOWN,
        .first = (uint32_t)model->operations.count,
        .count = 2,
        .src = send.rank,
        .dst = receive.rank,
        .op = OP_SEND,
    };
    bool sent_first = send.start_ns <= receive.start_ns;

    receive.needs = 2;
    if (send.end_ns > receive.start_ns &&
        (send.ready_ns > send.start_ns || joint.bytes > LARGE_TRANSFER_BYTES))
        send.needs = 2;
    return add_operation(model, &joint, sent_first ? send : receive) &&
           add_operation(model, &joint, sent_first ? receive : send) &&
           ARRAY_PUSH(model->joints, joint);
}

static uint32_t count_begun(const struct match *match, int64_t time_ns)
{
    size_t low = 1, high = match->count;

    while (low < high) {
        size_t half = (low + high) / 2;

        if (match->members[half].event.start_ns <= time_ns)
            low = half + 1;
        else
            high = half;
    }
    return (uint32_t)low;
}

static bool add_collective(struct model *model, const struct match *match)
{
    const struct event *first = &match->members[0].event;
    struct joint joint = {
        .group = (uint64_t)fields_get(&first->fields, FIELD_GROUP, 0),
        .bytes = event_op(first) == OP_BARRIER ? 0 : UNKNOWN,
        .first = (uint32_t)model->operations.count,
        .count = (uint32_t)match->count,
        .op = event_op(first),
    };
    int64_t shortest_ns = INT64_MAX;

    for (size_t i = 0; i < match->count; i++) {
        const struct event *event = &match->members[i].event;

        shortest_ns = MIN(shortest_ns, event->end_ns - event->start_ns);
        if (fields_has(&event->fields, FIELD_BYTES))
            joint.bytes = MAX(joint.bytes, event_bytes(event));
    }
    for (size_t i = 0; i < match->count; i++) {
        struct operation operation = operation_of(&model->report->trace, &match->members[i].event);

        operation.needs =
            op_holds_all(joint.op) ? joint.count : count_begun(match, operation.end_ns);
        if (op_holds_all(joint.op) && event_is_nccl(first))
            operation.transfer_ns = shortest_ns;
        if (!add_operation(model, &joint, operation))
            return false;
    }
    return ARRAY_PUSH(model->joints, joint);
}

bool graph_add_match(struct model *model, const struct match *match)
{
    if (match->count < 2 || (match->kind != MATCH_MESSAGE && match->kind != MATCH_COLLECTIVE))
        return true;
    for (size_t i = 0; i < match->count; i++) {
        const struct fields *fields = &match->members[i].event.fields;

        if (!fields_has(fields, FIELD_WAIT_NS) || fields_has(fields, FIELD_UNFINISHED))
            return true;
    }
    return match->kind == MATCH_MESSAGE ? add_message(model, match) : add_collective(model, match);
}

bool graph_add_access(struct model *model, const struct transfer *transfer)
{
    int64_t took_ns = transfer->end_ns - transfer->ready_ns;
    struct joint joint = {
        .bytes = transfer->bytes,
        .first = (uint32_t)model->operations.count,
        .count = 1,
        .src = transfer->src,
        .dst = transfer->dst,
        .op = transfer->op,
    };
    struct operation operation = {
        .start_ns = transfer->ready_ns,
        .ready_ns = transfer->ready_ns,
        .end_ns = transfer->end_ns,
        .transfer_ns = transfer->slack_ns < 0 ? 0 : MAX(took_ns - transfer->slack_ns, 0),
        .rank = transfer->op == OP_GET ? transfer->dst : transfer->src,
        .noticed_late = transfer->slack_ns != 0,
    };

    return add_operation(model, &joint, operation) && ARRAY_PUSH(model->joints, joint);
}

static int compare_points(const void *left, const void *right)
{
    const struct point *a = left, *b = right;

    if (a->time_ns != b->time_ns)
        return COMPARE(a->time_ns, b->time_ns);
    return a->kind != b->kind ? COMPARE(a->kind, b->kind) : COMPARE(a->index, b->index);
}

static bool add_point(struct rank_model *rank, enum point_kind kind, int64_t time_ns, size_t index)
{
    return ARRAY_PUSH(rank->points,
                      (struct point){.time_ns = time_ns, .index = (uint32_t)index, .kind = kind});
}

bool graph_place_points(struct model *model)
{
    bool ok = true;

    for (size_t i = 0; i < model->operations.count && ok; i++) {
        const struct operation *each = &model->operations.items[i];
        enum point_kind end = each->end_ns > each->start_ns ? POINT_END : POINT_INSTANT_END;

        ok = add_point(&model->ranks[each->rank], POINT_BEGIN, each->start_ns, i) &&
             add_point(&model->ranks[each->rank], end, each->end_ns, i);
    }
    for (struct rank_model *rank = model->ranks; rank < model->ranks + model->rank_count; rank++) {
        for (size_t i = 0; i < rank->steps.count && ok; i++)
            ok = add_point(rank, POINT_STEP_BEGIN, rank->steps.items[i].start_ns, i) &&
                 add_point(rank, POINT_STEP_END, rank->steps.items[i].end_ns, i);
        ARRAY_SORT(rank->points, compare_points);
        for (size_t i = 0; i < rank->points.count; i++) {
            struct point *point = &rank->points.items[i];

            point->kind = point->kind == POINT_INSTANT_END ? POINT_END : point->kind;
            if (point->kind == POINT_BEGIN)
                model->operations.items[point->index].begin = (uint32_t)i;
        }
    }
    return ok;
}

void model_free(struct model *model)
{
    for (size_t i = 0; model->ranks && i < model->rank_count; i++) {
        free(model->ranks[i].steps.items);
        free(model->ranks[i].points.items);
        free(model->ranks[i].begins.items);
    }
    free(model->ranks);
    free(model->operations.items);
    free(model->joints.items);
    free(model->steps.items);
    free(model->by_stage.items);
    free(model->path.items);
    map_free(&model->kinds);
}
