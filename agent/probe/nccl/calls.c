#include "agent/probe/nccl/calls.h"

#include "agent/probe/cuda/launch.h"
#include "agent/probe/nccl/enqueue.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/model/nccl_events.h"

/* How many calls are remembered. An older one has already been recorded, and its report is
 * ignored. */
#define RECENT_CALLS 4096

/* An API call of a collective that is not being captured into a graph. */
struct nccl_call {
    int64_t number; /* from 1 */
    int64_t next;   /* the number of the next call in its group, or 0 */
    uint64_t context;
    int64_t seq, bytes;
    struct label *function;
    int64_t recorded; /* its FIELD_OPERATION once it is recorded, or 0 */
    enum op op;
    int root;
};

static struct nccl_call calls[RECENT_CALLS];
static int64_t call_count;

/* The group that this thread is in, or all zeroes. */
static PROBE_THREAD_LOCAL struct call_group {
    int64_t first_call, last_call;
    uint64_t context;         /* of its first operation */
    uint64_t message_context; /* of its first send or receive that is not captured */
    int64_t messages_before;  /* that member's messages_reported at ncclGroupEnd */
    uint64_t broadcasts;      /* a hash of their sizes */
    uint64_t open_call;       /* the id of the event for ncclGroupEnd */
    int64_t capture;          /* the next FIELD_OPERATION for a captured call, or 0 */
    bool has_several_members, has_launched;
} group;

static struct nccl_call *find_call(int64_t number)
{
    struct nccl_call *call = &calls[number % RECENT_CALLS];
    return number && call->number == number ? call : NULL;
}

/* The group's first call that is still remembered. */
static struct nccl_call *first_call(void)
{
    return find_call(group.first_call);
}

static struct nccl_operation operation_of(const struct nccl_call *call)
{
    return (struct nccl_operation){call->op,       call->root,     call->bytes,           call->seq,
                                   NCCL_NO_NUMBER, call->function, .lacks_channels = true};
}

static void record_unreported(struct nccl_call *call)
{
    struct nccl_member *member = nccl_member_find(call->context);
    struct nccl_operation operation = operation_of(call);

    if (!member)
        return;
    member->unreported_broadcasts += call->op == OP_BROADCAST;
    call->recorded = nccl_enqueue_record(member, &operation);
}

void nccl_calls_begin_group(void)
{
    recorder_end_now(group.open_call);
    group = (struct call_group){0};
}

static void join_group(uint64_t context)
{
    if (!group.context)
        group.context = context;
    group.has_several_members |= group.context != context;
}

static void record_capture(struct nccl_member *member, const struct nccl_operation *operation)
{
    static struct label name = LABEL_LASTING(NCCL_CAPTURED);
    struct fields fields;

    nccl_member_note_capture(member);
    if (!group.capture)
        group.capture = nccl_enqueue_count_launch() << OPERATION_PLACE_BITS;
    nccl_enqueue_describe(member, operation, &fields);
    fields_set(&fields, FIELD_OPERATION, group.capture++);
    recorder_mark(CATEGORY_NCCL, &name, clock_now_ns(), &fields);
}

static struct nccl_call *add_call(void)
{
    struct nccl_call *call = &calls[++call_count % RECENT_CALLS];

    /* The slot's previous call can still be unrecorded only in a group of thousands, or a stuck
     * one. */
    if (call->number && !call->recorded) {
        nccl_enqueue_launch(0, 0);
        record_unreported(call);
    }
    if (call->number && call->number == group.first_call)
        group.first_call = call->next;
    struct nccl_call *previous = find_call(group.last_call);

    if (previous)
        previous->next = call_count;
    if (!group.first_call)
        group.first_call = call_count;
    group.last_call = call_count;
    return call;
}

static struct nccl_origin add_collective(struct nccl_member *member,
                                         const struct nccl_coll_api *api)
{
    struct nccl_meaning function = nccl_meaning_of(api->function);
    struct nccl_call call = {
        .context = member->context,
        .seq = NCCL_NO_NUMBER,
        .bytes = (int64_t)api->count * nccl_meaning_of(api->datatype).item_bytes,
        .function = function.label,
        .op = function.op,
        .root = api->root,
    };

    if (api->is_captured) {
        struct nccl_operation operation = operation_of(&call);

        operation.tag = nccl_member_count_capture(member);
        record_capture(member, &operation);
        return (struct nccl_origin){ORIGIN_CAPTURE, operation.tag};
    }
    if (call.op == OP_BROADCAST)
        group.broadcasts = hash_pair(group.broadcasts, (uint64_t)call.bytes);
    struct nccl_call *slot = add_call();

    call.number = call_count;
    call.seq = member->calls[call.op]++;
    *slot = call;
    return (struct nccl_origin){ORIGIN_CALL, call.number};
}

struct nccl_origin nccl_calls_add_collective(uint64_t context, const struct nccl_coll_api *call)
{
    struct nccl_origin origin = {ORIGIN_UNKNOWN, 0};

    join_group(context);
    nccl_lock();
    struct nccl_member *member = nccl_member_find(context);

    if (member)
        origin = add_collective(member, call);
    nccl_unlock();
    return origin;
}

/* NCCL does not give the peer here, so a send or receive is numbered only when its launch is
 * reported. */
struct nccl_origin nccl_calls_add_message(uint64_t context, const struct nccl_p2p_api *call)
{
    join_group(context);
    if (!call->is_captured) {
        if (!group.message_context)
            group.message_context = context;
        return (struct nccl_origin){ORIGIN_UNKNOWN, 0};
    }
    nccl_lock();
    struct nccl_member *member = nccl_member_find(context);

    /* One mark is enough to show that the graph has a kernel for this group. */
    if (member && !group.capture)
        record_capture(member,
                       &(struct nccl_operation){.seq = NCCL_NO_NUMBER, .tag = NCCL_NO_NUMBER});
    nccl_unlock();
    return (struct nccl_origin){ORIGIN_CAPTURE, 0};
}

/* Begins an event for the time in ncclGroupEnd. NCCL connects ranks at their first use, so a thread
 * can hang here before it has launched anything. */
void nccl_calls_submit_group(void)
{
    static struct label name = LABEL_LASTING(NCCL_ENQUEUE), function = LABEL_LASTING("GroupEnd");
    struct fields fields;

    /* Forget the thread's last launch, which does not belong to this group. */
    cuda_launch_take();
    nccl_lock();
    const struct nccl_call *call = group.message_context ? NULL : first_call();
    uint64_t context = group.message_context ? group.message_context : group.context;
    const struct nccl_member *member = nccl_member_find(call ? call->context : context);

    if (member && call) {
        struct nccl_operation operation = operation_of(call);

        nccl_enqueue_describe(member, &operation, &fields);
    } else if (member) {
        group.messages_before = member->messages_reported;
        nccl_member_describe(member, &fields);
        fields_set(&fields, FIELD_ENQUEUED, 1);
        recorder_set_name(&fields, FIELD_FUNCTION, &function);
    }
    nccl_unlock();
    if (member && !group.open_call)
        group.open_call = recorder_begin(CATEGORY_NCCL, &name, clock_now_ns(), &fields);
}

/* The operation of the group's unreported collectives: OP_NONE if there are none, and OP_COLLECTIVE
 * if they differ. */
static enum op kind_of_unreported(void)
{
    enum op op = OP_NONE;

    for (const struct nccl_call *call = first_call(); call; call = find_call(call->next)) {
        if (!call->recorded)
            op = op == OP_NONE || op == call->op ? call->op : OP_COLLECTIVE;
    }
    return op;
}

/* Records the collectives whose launch NCCL has not reported. Only the thread's last kernel is
 * known, so they are matched to it only if the group cannot have launched others for them. A
 * broadcast shares the kernel of the group's other collectives. */
static void record_all_unreported(int64_t correlation)
{
    enum op op = kind_of_unreported();

    if (op == OP_NONE)
        return;
    if (group.has_several_members || op == OP_COLLECTIVE)
        nccl_enqueue_launch(0, 0);
    else if (correlation || op != OP_BROADCAST || !group.has_launched)
        nccl_enqueue_launch(correlation, 0);
    for (struct nccl_call *call = first_call(); call; call = find_call(call->next)) {
        if (!call->recorded)
            record_unreported(call);
    }
}

void nccl_calls_end_group(void)
{
    int64_t correlation = cuda_launch_take();

    nccl_lock();
    record_all_unreported(correlation);
    struct nccl_member *member = nccl_member_find(group.message_context);

    /* A non-blocking communicator connects on another thread, so its event stays open until a send
     * or receive is reported. That never happens if it has only one rank. */
    if (member && member->messages_reported == group.messages_before && !correlation &&
        !group.has_launched && !member->open_call && member->ranks > 1)
        member->open_call = group.open_call;
    else
        recorder_end_now(group.open_call);
    nccl_unlock();
    group = (struct call_group){0};
}

void nccl_calls_report_launch(void)
{
    group.has_launched = group.context != 0;
    nccl_enqueue_launch(cuda_launch_take(), group.broadcasts);
}

static void end_open_call(struct nccl_member *member)
{
    if (member->open_call)
        recorder_end_now(member->open_call);
    member->open_call = 0;
}

static int64_t record_call(struct nccl_member *member, int64_t number,
                           struct nccl_operation operation)
{
    struct nccl_call *call = find_call(number);

    if (!call)
        return 0;
    if (call->recorded) {
        nccl_enqueue_cancel(call->recorded);
        member->unreported_broadcasts -= call->op == OP_BROADCAST;
    }
    operation.seq = call->seq;
    call->recorded = nccl_enqueue_record(member, &operation);
    return call->recorded;
}

static int64_t record_collective(struct nccl_member *member, struct nccl_origin origin,
                                 struct nccl_operation operation)
{
    end_open_call(member);
    if (origin.kind == ORIGIN_CALL)
        return record_call(member, origin.number, operation);
    if (origin.kind == ORIGIN_UNKNOWN)
        return nccl_enqueue_renumber(member, operation);
    operation.tag = origin.number;
    operation.seq = nccl_member_count_replay(member, origin.number);
    return nccl_enqueue_record(member, &operation);
}

int64_t nccl_calls_report_collective(uint64_t context, struct nccl_origin origin,
                                     const struct nccl_coll *coll, const struct nccl_method *method,
                                     bool is_symmetric)
{
    static const struct nccl_method copy_engines = {.algorithm = "COPY_ENGINE"};
    bool is_copy = !method;

    /* NCCL reports copy-engine collectives when they are captured, and never when they are
     * replayed. */
    if (is_copy && origin.kind != ORIGIN_CALL)
        return 0;
    if (is_copy) {
        method = &copy_engines;
        nccl_enqueue_launch(0, 0);
    }
    nccl_lock();
    struct nccl_member *member = nccl_member_find(context);
    struct nccl_meaning function = nccl_meaning_of(coll->function);
    int item_bytes = nccl_meaning_of(coll->datatype).item_bytes;
    struct nccl_operation operation = {
        .op = function.op,
        .peer = coll->root,
        .bytes = (int64_t)coll->count * item_bytes,
        .seq = (int64_t)coll->seq,
        .tag = NCCL_NO_NUMBER,
        .function = function.label,
        .algorithm = nccl_meaning_of(method->algorithm).label,
        .protocol = nccl_meaning_of(method->protocol).label,
        .channels = method->channels,
        .item_bytes = item_bytes,
        .lacks_channels = is_copy || is_symmetric,
    };
    int64_t recorded = member ? record_collective(member, origin, operation) : 0;

    nccl_unlock();
    return recorded;
}

static int64_t record_message(struct nccl_member *member, bool replayed, const struct nccl_p2p *p2p)
{
    struct nccl_meaning function = nccl_meaning_of(p2p->function);
    struct nccl_operation operation = {
        .op = function.op,
        .peer = p2p->peer,
        .bytes = (int64_t)p2p->count * nccl_meaning_of(p2p->datatype).item_bytes,
        .seq = nccl_member_count_message(member, function.op, p2p->peer, replayed),
        .tag = replayed ? 0 : NCCL_NO_NUMBER,
        .function = function.label,
    };

    /* The GPU counts a send to the same rank but NCCL's host code does not, so from then on NCCL
     * reports the times of earlier operations. */
    if (p2p->peer == member->rank)
        member->timed = false;
    end_open_call(member);
    member->messages_reported++;
    return nccl_enqueue_record(member, &operation);
}

int64_t nccl_calls_report_message(uint64_t context, struct nccl_origin origin,
                                  const struct nccl_p2p *p2p)
{
    nccl_lock();
    struct nccl_member *member = nccl_member_find(context);
    int64_t recorded = member ? record_message(member, origin.kind == ORIGIN_CAPTURE, p2p) : 0;

    nccl_unlock();
    return recorded;
}
