/* The operations and joints of the model. */
#include "analysis/steps/model.h"
#include "base/hash.h"

/* Sizes may never repeat. The matcher delivers one channel after another, so that when this many
 * kinds are known, few of them will come again. */
#define MAX_REMEMBERED_KINDS (1 << 17)

static bool add_operation(struct model *model, const struct joint *joint,
                          struct operation operation)
{
    uint64_t parts[] = {joint->op, joint->group, (uint64_t)joint->bytes,
                        (uint64_t)joint->src << 32 | joint->dst,
                        op_holds_all(joint->op) ? 0 : operation.rank};
    struct map_slot *kind = map_insert(&model->kind_by_key, hash_bytes(parts, sizeof(parts)));

    if (!kind)
        return false;
    kind->number = kind->number ? kind->number : ++model->kind_count;
    operation.kind = (uint32_t)kind->number - 1;
    operation.joint = (uint32_t)model->joints->count;
    PAGED_ARRAY_PUSH(model->operations, struct operation, operation);
    if (joint_is_collective(joint)) {
        model->first_collective_ns = MIN(model->first_collective_ns, operation.start_ns);
        model->last_collective_ns = MAX(model->last_collective_ns, operation.end_ns);
    }
    return true;
}

/* After its operations. */
static bool add_joint(struct model *model, const struct joint *joint)
{
    PAGED_ARRAY_PUSH(model->joints, struct joint, *joint);
    model->small_operations += joint->op != OP_GET && joint_is_small(joint) ? joint->count : 0;
    if (model->kind_by_key.count >= MAX_REMEMBERED_KINDS)
        map_clear(&model->kind_by_key);
    return ARRAY_RESERVE(model->members, joint->count);
}

static int check(const struct model *model, bool ok, struct error *err)
{
    if (model->operations->count > UINT32_MAX)
        return error_set(err, -EOVERFLOW,
                         "the trace has over %u ends of transfers; select a part with --steps",
                         UINT32_MAX);
    return ok ? pager_check(&model->pager, err) : error_no_memory(err);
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
        .first = (uint32_t)model->operations->count,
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
           add_operation(model, &joint, sent_first ? receive : send) && add_joint(model, &joint);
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
        .first = (uint32_t)model->operations->count,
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
    return add_joint(model, &joint);
}

int graph_add_match(struct model *model, const struct match *match, struct error *err)
{
    if (match->count < 2 || (match->kind != MATCH_MESSAGE && match->kind != MATCH_COLLECTIVE))
        return 0;
    for (size_t i = 0; i < match->count; i++) {
        const struct fields *fields = &match->members[i].event.fields;

        if (!fields_has(fields, FIELD_WAIT_NS) || fields_has(fields, FIELD_UNFINISHED))
            return 0;
    }
    return check(model, (match->kind == MATCH_MESSAGE ? add_message : add_collective)(model, match),
                 err);
}

int graph_add_access(struct model *model, const struct transfer *transfer, struct error *err)
{
    int64_t took_ns = transfer->end_ns - transfer->ready_ns;
    struct joint joint = {
        .bytes = transfer->bytes,
        .first = (uint32_t)model->operations->count,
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

    return check(model, add_operation(model, &joint, operation) && add_joint(model, &joint), err);
}
