/* Builds the dependency graph from the matcher's results: a transfer for each message, collective,
 * get and put, with one operation for each rank in it. An operation's `needs` is its edge in the
 * graph, since it says whose start the operation has to wait for. */
#include "analysis/steps/model.h"
#include "base/hash.h"

/* Bounds the map of kinds, which would grow for ever in a job whose sizes never repeat. The matcher
 * delivers one channel after another, so few of the forgotten kinds come again. */
#define MAX_REMEMBERED_KINDS (1 << 17)

/* The members of a wider collective share one kind, which keeps the kinds few. */
#define MAX_RANKS_TIMED_APART 256

/* Appends an operation. Its kind is given by the transfer's op, group, size and ends, and also by
 * its rank, unless all ranks take equally long. */
static bool add_operation(struct step_model *model, const struct graph_transfer *transfer,
                          struct rank_op operation, bool is_like_others)
{
    uint64_t parts[] = {transfer->op, transfer->group, (uint64_t)transfer->bytes,
                        (uint64_t)transfer->src << 32 | transfer->dst,
                        is_like_others ? 0 : operation.rank};
    struct map_slot *kind = map_insert(&model->kind_by_key, hash_bytes(parts, sizeof(parts)));

    if (!kind)
        return false;
    kind->number = kind->number ? kind->number : ++model->kind_count;
    operation.kind = (uint32_t)kind->number - 1;
    operation.transfer = (uint32_t)model->transfers->count;
    PAGED_ARRAY_PUSH(model->operations, struct rank_op, operation);
    if (is_collective(transfer)) {
        model->first_collective_ns = MIN(model->first_collective_ns, operation.start_ns);
        model->last_collective_ns = MAX(model->last_collective_ns, operation.end_ns);
    }
    return true;
}

/* Appends a transfer. Its operations must have been added just before. */
static bool add_transfer(struct step_model *model, const struct graph_transfer *transfer)
{
    PAGED_ARRAY_PUSH(model->transfers, struct graph_transfer, *transfer);
    model->small_operations +=
        transfer->op != OP_GET && is_small_transfer(transfer) ? transfer->count : 0;
    model->has_point_to_point |= !is_collective(transfer);
    if (model->kind_by_key.count >= MAX_REMEMBERED_KINDS)
        map_clear(&model->kind_by_key);
    return ARRAY_RESERVE(model->members, transfer->count);
}

static int check(const struct step_model *model, bool ok, struct error *err)
{
    if (model->operations->count > UINT32_MAX)
        return error_set(err, -EOVERFLOW,
                         "the trace has over %u communication calls; select a part with --steps",
                         UINT32_MAX);
    return ok ? pager_check(&model->pager, err) : error_no_memory(err);
}

/* An event's slack is how much earlier it may really have finished. Any negative slack is taken as
 * SLACK_UNKNOWN, since an imported trace can hold any number. A call counts as noticed late only if
 * the slack is over half of its transfer time: with less, the transfer still explains most of the
 * call, so the critical path may run through it. */
static struct rank_op operation_of(const struct trace *trace, const struct event *event)
{
    int64_t slack_ns = fields_get(&event->fields, FIELD_SLACK_NS, 0);
    int64_t transfer_ns = fields_get(&event->fields, FIELD_TRANSFER_NS, 0);
    int64_t ready_ns = event->start_ns + fields_get(&event->fields, FIELD_WAIT_NS, 0);
    bool slack_is_unknown = slack_ns <= SLACK_UNKNOWN;

    return (struct rank_op){
        .start_ns = event->start_ns,
        .ready_ns = ready_ns,
        .end_ns = ready_ns + transfer_ns,
        .transfer_ns = slack_is_unknown ? 0 : MAX(transfer_ns - slack_ns, 0),
        .rank = trace_rank_of(trace, event),
        .noticed_late = slack_is_unknown || slack_ns > transfer_ns / 2,
    };
}

/* A batch's kernel lasts until its slowest message, whichever peer that is from. */
static bool is_own_kernel(const struct event *event)
{
    return event->category == CATEGORY_KERNEL && !fields_has(&event->fields, FIELD_BATCHED);
}

static bool add_message(struct step_model *model, const struct match *match)
{
    const struct event *first = &match->members[0].event, *second = &match->members[1].event;
    const struct event *out = event_op(first) == OP_SEND ? first : second;
    const struct event *in = out == first ? second : first;
    struct rank_op send = operation_of(&model->report->trace, out);
    struct rank_op receive = operation_of(&model->report->trace, in);
    struct graph_transfer transfer = {
        .bytes = fields_has(&out->fields, FIELD_BYTES) ? event_bytes(out) : UNKNOWN,
        .first = (uint32_t)model->operations->count,
        .count = 2,
        .src = send.rank,
        .dst = receive.rank,
        .op = OP_SEND,
        .has_own_kernels = is_own_kernel(out) && is_own_kernel(in),
    };
    bool sent_first = send.start_ns <= receive.start_ns;

    /* A receive always needs the send. A send needs the receive only if it was still open when that
     * was posted, and either waited for it or is too large to be sent eagerly. `needs` counts
     * members, so transfer.count means both ends. */
    receive.needs = transfer.count;
    if (send.end_ns > receive.start_ns &&
        (send.ready_ns > send.start_ns || transfer.bytes > LARGE_TRANSFER_BYTES))
        send.needs = transfer.count;
    /* However late the sender looked, the data had left once it had arrived. */
    send.transfer_ns =
        MIN(send.transfer_ns, MAX(receive.end_ns - send.ready_ns, receive.transfer_ns));
    /* A transfer's members are kept in the order of their starts. */
    struct rank_op earlier = sent_first ? send : receive;
    struct rank_op later = sent_first ? receive : send;

    return add_operation(model, &transfer, earlier, false) &&
           add_operation(model, &transfer, later, false) && add_transfer(model, &transfer);
}

static int compare_starts(const void *member, const void *time_ns)
{
    return COMPARE(((const struct match_member *)member)->event.start_ns,
                   *(const int64_t *)time_ns);
}

static bool add_collective(struct step_model *model, const struct match *match)
{
    const struct event *first = &match->members[0].event;
    struct graph_transfer transfer = {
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
            transfer.bytes = MAX(transfer.bytes, event_bytes(event));
    }
    /* On CPUs, the ranks behind a slow link leave a large collective later than the others. */
    bool are_alike =
        op_holds_all(transfer.op) && (event_is_nccl(first) || is_small_transfer(&transfer) ||
                                      transfer.count > MAX_RANKS_TIMED_APART);

    for (size_t i = 0; i < match->count; i++) {
        struct rank_op operation = operation_of(&model->report->trace, &match->members[i].event);

        /* Where a rank may leave early, it can only have needed those that had begun by its end. */
        size_t needs = match->count;

        if (!op_holds_all(transfer.op))
            needs = array_count_up_to(match->members, match->count, sizeof(*match->members),
                                      &operation.end_ns, compare_starts);
        operation.needs = MAX(needs, 1);
        if (op_holds_all(transfer.op) && event_is_nccl(first))
            operation.transfer_ns = shortest_ns;
        if (!add_operation(model, &transfer, operation, are_alike))
            return false;
    }
    return add_transfer(model, &transfer);
}

int graph_add_match(struct step_model *model, const struct match *match, struct error *err)
{
    if (match->count < 2 || (match->kind != MATCH_MESSAGE && match->kind != MATCH_COLLECTIVE))
        return 0;
    for (size_t i = 0; i < match->count; i++) {
        const struct fields *fields = &match->members[i].event.fields;

        if (!fields_has(fields, FIELD_WAIT_NS) || fields_has(fields, FIELD_UNFINISHED) ||
            fields_has(fields, FIELD_BACKGROUND))
            return 0;
    }
    bool ok =
        match->kind == MATCH_MESSAGE ? add_message(model, match) : add_collective(model, match);

    return check(model, ok, err);
}

int graph_add_access(struct step_model *model, const struct transfer *access, struct error *err)
{
    int64_t took_ns = access->end_ns - access->ready_ns;
    struct graph_transfer transfer = {
        .bytes = access->bytes,
        .first = (uint32_t)model->operations->count,
        .count = 1,
        .src = access->src,
        .dst = access->dst,
        .op = access->op,
    };
    struct rank_op operation = {
        .start_ns = access->ready_ns,
        .ready_ns = access->ready_ns,
        .end_ns = access->end_ns,
        .transfer_ns = access->slack_ns == UNKNOWN ? 0 : MAX(took_ns - access->slack_ns, 0),
        .rank = access->op == OP_GET ? access->dst : access->src,
        /* Stricter than operation_of(): a get or put has no partner's call to follow, and with any
         * slack its end is only that of the later call which completed it. */
        .noticed_late = access->slack_ns != 0,
    };

    return check(
        model, add_operation(model, &transfer, operation, false) && add_transfer(model, &transfer),
        err);
}
