/* Turns events into calls, and decides which of MPI's open requests their ranks are really waiting
 * for. A request that was posted and never completed is harmless unless its rank is blocked in a
 * wait for it, or polls it. */

#include "analysis/hang/model.h"
#include "base/clock.h"
#include "base/model/nccl_events.h"
#include "base/text.h"

/* At most this many of a rank's blocked threads are matched with its requests. */
#define MAX_WAITS 64

/* A call that failed sooner did not time out itself, but found its connection broken. */
#define MIN_TIMEOUT_NS (500 * NS_PER_MS)

/* Returns the rank in a field, or NONE if it is absent or not one of the job's. */
static int rank_at(const struct trace *trace, const struct event *event, enum field field)
{
    uint64_t rank = (uint64_t)fields_get(&event->fields, field, NONE);
    return rank < trace->ranks.count ? (int)rank : NONE;
}

static enum call_kind kind_of(const char *name, const struct event *event)
{
    bool has_group = fields_has(&event->fields, FIELD_GROUP);
    enum op op = event_op(event);

    if (has_group && op_family(op) == FAMILY_COLLECTIVE && fields_has(&event->fields, FIELD_SEQ))
        return CALL_COLLECTIVE;
    if (has_group && (op_family(op) == FAMILY_MESSAGE || op == OP_PROBE))
        return CALL_MESSAGE;
    if (op_family(op) == FAMILY_ONE_SIDED)
        return CALL_ONE_SIDED;
    if (op == OP_WAIT || text_after(name, "MPI_Wait"))
        return CALL_WAIT;
    if (text_after(name, "MPI_Init") || !strcmp(name, "MPI_Finalize"))
        return CALL_BOUNDARY;
    return has_group && op == OP_NONE ? CALL_CREATION : CALL_OTHER;
}

enum library call_library(const struct trace *trace, const struct event *event)
{
    if (event_is_hooked(event))
        return match_library(trace, event);
    return event->category == CATEGORY_NCCL ? LIBRARY_NCCL : LIBRARY_MPI;
}

struct op_call call_of(const struct trace *trace, const struct event *event)
{
    const struct fields *fields = &event->fields;
    struct op_call call = {
        .group = (uint64_t)fields_get(fields, FIELD_GROUP, 0),
        .seq = CLAMP(fields_get(fields, FIELD_SEQ, NONE), NONE, EVENT_MAX_NS),
        .tag = MIN(fields_get(fields, FIELD_TAG, NONE), EVENT_MAX_NS),
        .bytes = fields_has(fields, FIELD_BYTES) ? event_bytes(event) : UNKNOWN,
        .stray_tag = NONE,
        .launch = launch_of_operation(fields_get(fields, FIELD_OPERATION, 0)),
        .start_ns = event->start_ns,
        .since_ns = event->start_ns,
        .rank = (int)trace_rank_of(trace, event),
        .src = rank_at(trace, event, FIELD_SRC),
        .dst = rank_at(trace, event, FIELD_DST),
        .root = rank_at(trace, event, FIELD_ROOT),
        .name = (uint32_t)fields_get(fields, FIELD_FUNCTION, event->name),
        .group_name = (uint32_t)fields_get(fields, FIELD_GROUP_NAME, 0),
        .library = call_library(trace, event),
        .op = event_op(event),
        .kind = kind_of(trace_name(trace, event->name), event),
        .has_group = fields_has(fields, FIELD_GROUP),
        .is_nccl = event->category == CATEGORY_NCCL,
        .is_hooked = event_is_hooked(event),
        .is_request = fields_has(fields, FIELD_ASYNC),
        .is_timed = fields_get(fields, FIELD_SLACK_NS, 0) != SLACK_UNKNOWN,
    };

    call.group_rank = (int)fields_get(fields, FIELD_GROUP_RANK, call.rank);
    call.group_peer = (int)fields_get(fields, FIELD_PEER, call_peer(&call));
    call.state = CALL_FINISHED;
    if (fields_has(fields, FIELD_UNFINISHED))
        call.state = call.is_request ? CALL_POSTED : CALL_INSIDE;
    if (call.is_hooked && fields_has(fields, FIELD_ERROR)) {
        call.state = CALL_INSIDE;
        call.failed_ns = event->end_ns;
    }
    /* Either half of an exchange can be complete while the call is blocked in the other. */
    call.is_request |=
        call.kind == CALL_MESSAGE && text_after(trace_name(trace, event->name), "MPI_Sendrecv");
    call.key = call_key(trace, &call);
    return call;
}

uint64_t call_key(const struct trace *trace, const struct op_call *call)
{
    bool sends = call_sends(call);
    int64_t parts[6] = {call->kind, call->kind == CALL_WAIT ? 0 : (int64_t)call->group};

    if (call->kind == CALL_COLLECTIVE) {
        parts[2] = counted_op(call->op, call->is_nccl);
        parts[3] = call->seq;
        parts[4] = call->is_nccl ? call->tag - NONE : 0;
    } else if (call->kind == CALL_MESSAGE) {
        parts[2] = sends ? call->group_rank : call->group_peer;
        parts[3] = sends ? call->group_peer : call->group_rank;
        parts[4] = call->tag;
        parts[5] = call->seq;
    } else if (call->kind == CALL_ONE_SIDED) {
        parts[2] = call->op;
        parts[3] = call_peer(call);
    } else {
        /* MPI_Init and MPI_Init_thread are the same operation. */
        const char *name = trace_name(trace, call->name);
        parts[2] = text_after(name, "MPI_Init") ? 0 : (int64_t)hash_string(name);
    }
    return hash_bytes(parts, sizeof(parts));
}

/* A hooked wait has the number and envelope of its operation, or else is for all the collectives of
 * its group. */
static bool is_hooked_wait_for(const struct op_call *wait, const struct op_call *request)
{
    return wait->kind == CALL_WAIT && wait->group == request->group && wait->tag == request->tag &&
           wait->src == request->src && wait->dst == request->dst &&
           (wait->seq == NONE || wait->seq == request->seq);
}

/* Whether a blocked call waits for this request. An MPI_Wait* records only the communicator, peer
 * and tag that all its requests share, so every open request that fits those counts. An
 * MPI_Sendrecv waits for the half that began with it, and an MPI_Win_* call for any get or put. */
static bool is_awaited_by(const struct trace *trace, const struct op_call *request,
                          const struct op_call *wait)
{
    if (wait->is_hooked || request->is_hooked)
        return is_hooked_wait_for(wait, request);
    if (wait->kind == CALL_MESSAGE)
        return request->start_ns == wait->start_ns;
    if (wait->kind != CALL_WAIT)
        return request->kind == CALL_ONE_SIDED &&
               text_after(trace_name(trace, wait->name), "MPI_Win_");
    return request->start_ns <= wait->start_ns &&
           (!wait->has_group || wait->group == request->group) &&
           (wait->src == NONE || wait->src == request->src) &&
           (wait->dst == NONE || wait->dst == request->dst) &&
           (wait->tag == NONE || wait->tag == request->tag);
}

/* Marks a request as waited for if its rank has lately been polling with MPI_Test*. The wait counts
 * from the rank's last other work. A rank that polls for a message from any source is only idle. */
static void find_polled(const struct hang_model *model, struct op_call *request)
{
    const struct hang_rank *rank = &model->ranks[request->rank];

    if (rank->polled_ns <= request->start_ns ||
        rank->until_ns - rank->polled_ns >= model->after_ns ||
        (request->kind == CALL_MESSAGE && call_peer(request) == NONE))
        return;
    request->state = CALL_INSIDE;
    request->is_inferred = true;
    request->since_ns = MAX(request->start_ns, rank->worked_ns);
}

/* Marks the requests that one rank waits for. Its `calls` are sorted with the blocked ones
 * first. */
static void find_awaited(struct hang_model *model, struct op_call *calls, size_t count)
{
    size_t blocking = 0;

    while (blocking < count && calls[blocking].state == CALL_INSIDE)
        blocking++;
    model->ranks[calls->rank].is_in_mpi = blocking;
    for (struct op_call *request = calls + blocking; request < calls + count; request++) {
        if (request->state != CALL_POSTED)
            continue;
        if (!blocking && !request->is_hooked)
            find_polled(model, request);
        for (struct op_call *wait = calls; wait < calls + MIN(blocking, MAX_WAITS); wait++) {
            if (request->state == CALL_INSIDE || !is_awaited_by(model->trace, request, wait))
                continue;
            request->state = CALL_INSIDE;
            request->since_ns = MAX(wait->start_ns, request->start_ns);
            /* From here on the requests represent the wait, since they name its peers. */
            if (call_names_no_peer(wait))
                wait->state = CALL_POSTED;
        }
    }
}

static int compare_by_rank(const void *left, const void *right)
{
    const struct op_call *a = left, *b = right;

    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    if (a->state != b->state)
        return COMPARE(a->state, b->state);
    return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns) : COMPARE(a->key, b->key);
}

/* A call that failed stands for a hang only if its rank has not communicated since. */
static void drop_survived_failures(struct hang_model *model)
{
    size_t kept = 0;

    for (const struct op_call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (!call->failed_ns || model->ranks[call->rank].transferred_ns <= call->failed_ns)
            model->calls.items[kept++] = *call;
    }
    model->calls.count = kept;
}

/* A call that ended its rank with a timeout has hung, even if the job's timeout is shorter than
 * after_ns. The other ranks began to wait later, so half of that time is enough. */
static void adopt_timeout(struct hang_model *model)
{
    for (const struct op_call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        const struct rank *rank = &model->trace->ranks.items[call->rank];
        int64_t waited_ns = call->failed_ns - call->start_ns;

        if (call->failed_ns && rank->raised_unix_ns && rank->exception_kind == EXCEPTION_TIMEOUT &&
            waited_ns >= MIN_TIMEOUT_NS && waited_ns < model->after_ns)
            model->after_ns = MIN(model->after_ns, waited_ns / 2);
    }
}

void calls_find_waits(struct hang_model *model)
{
    struct op_call *calls = model->calls.items;

    drop_survived_failures(model);
    adopt_timeout(model);
    ARRAY_SORT(model->calls, compare_by_rank);
    for (size_t first = 0, end = 0; first < model->calls.count; first = end) {
        while (end < model->calls.count && calls[end].rank == calls[first].rank)
            end++;
        find_awaited(model, calls + first, end - first);
    }
    for (struct op_call *call = calls; call < ARRAY_END(model->calls); call++) {
        /* A thread may listen for ever while its rank's other threads make progress. */
        if (call->kind != CALL_COLLECTIVE)
            call->since_ns = MAX(call->since_ns, model->ranks[call->rank].transferred_ns);
        if (call->state == CALL_INSIDE && (!ranks_may_wait(model->trace, call->rank) ||
                                           model->trace->ranks.items[call->rank].aborted_unix_ns))
            call->state = CALL_POSTED;
    }
}
