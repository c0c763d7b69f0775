/* Finds the NCCL operations that are still open. NCCL's calls return as soon as an operation is
 * enqueued, so whether it has started or ended on the GPU must be deduced: from its own run, from
 * later operations on its communicator, and from its partners.
 *
 * A sort brings each operation's enqueue and run together, and three passes go over the result. The
 * first finds how far each member of a communicator has come. The second finds how far the peers of
 * its open messages have. The third keeps the operations that are open, or were aborted. */
#include "analysis/hang/model.h"
#include "base/clock.h"
#include "base/model/nccl_events.h"

/* For each member, inferred calls are kept from at most this many launches. Nothing else would
 * bound them, since in some traces no operation is ever seen to end. */
#define MAX_INFERRED_LAUNCHES 16

/* The longest that NCCL is taken to need, from an abort making a kernel return until the
 * communicator is destroyed. */
#define MAX_ABORT_NS (5 * NS_PER_S)

struct queued_op {
    struct event enqueued, run;
    bool has_run;
    struct flushed_kernel flush;
};

/* The last word of a sort key, which puts an operation's enqueue before its run. */
enum queue_record {
    RECORD_STAND_IN, /* a copy of the run, in case the enqueue was not kept */
    RECORD_ENQUEUE,
    RECORD_RUN,
};

struct launch_time {
    int64_t enqueued_ns, launch;
};

struct member_progress {
    /* The last operations known to have ended, and to be under way. */
    struct launch_time ended, begun;
    struct inferred_launches {
        int64_t last_launch, count;
    } inferred[2]; /* indexed by op_call.lacks_partner */
};

/* Takes the events that belong to no launch: an ncclGroupEnd that has not returned, which is where
 * NCCL connects ranks; the kernel of a graph replay that NCCL did not report; and the marks about
 * communicators. */
static void take_other(struct hang_model *model, const struct event *event)
{
    if (fields_has(&event->fields, FIELD_ENQUEUED)) {
        if (!fields_has(&event->fields, FIELD_UNFINISHED))
            return;
        struct op_call call = call_of(model->trace, event);

        call.is_connecting = call.is_unseen = true;
        if (ranks_may_wait(model->trace, call.rank))
            HANG_PUSH(model, model->nccl_calls, call);
    } else if (event_communicates(event)) {
        model->has_unreported_replays |= fields_has(&event->fields, FIELD_TAG);
    } else if (event->shape == SHAPE_MARK) {
        nccl_members_take_mark(model, event);
    }
}

int nccl_queue_take(struct hang_model *model, const struct event *event, struct error *err)
{
    const struct fields *fields = &event->fields;
    uint32_t rank = trace_rank_of(model->trace, event);
    bool is_run = !fields_has(fields, FIELD_ENQUEUED);

    if (!fields_has(fields, FIELD_OPERATION))
        take_other(model, event);
    if (op_family(event_op(event)) == FAMILY_NONE || !fields_has(fields, FIELD_OPERATION))
        return 0;
    struct sort_key key = {{(uint64_t)rank << 32 | (uint32_t)fields_get(fields, FIELD_PROCESS, 0),
                            (uint64_t)fields->value[FIELD_OPERATION],
                            is_run ? RECORD_RUN : RECORD_ENQUEUE}};

    if (!is_run)
        model->ranks[rank].enqueued_ns = MAX(model->ranks[rank].enqueued_ns, event->start_ns);
    if (!is_run && fields_has(fields, FIELD_TAG))
        hang_map_number(model, &model->replayed, (uint64_t)fields_get(fields, FIELD_GROUP, 0));
    if (model->any_may_wait)
        return sorter_add_event(model->operations, key, event, err);
    /* If every rank exited cleanly, only an aborted collective can be a hang, so most events need
     * no sorting. Such a collective has a proxy that never ended (FIELD_CALLS), or a long run. The
     * run then also stands in for its enqueue. */
    if (op_family(event_op(event)) != FAMILY_COLLECTIVE)
        return 0;
    if (!is_run && !fields_has(fields, FIELD_CALLS))
        return 0;
    if (!is_run)
        return sorter_add_event(model->operations, key, event, err);
    if (event->end_ns - event->start_ns < model->after_ns)
        return 0;
    int rc = sorter_add_event(model->operations, key, event, err);

    key.part[2] = RECORD_STAND_IN;
    return rc < 0 ? rc : sorter_add_event(model->operations, key, event, err);
}

static bool is_confirmed(const struct queued_op *op)
{
    return op->has_run && nccl_run_is_confirmed(&op->run);
}

static bool has_ended(const struct queued_op *op)
{
    return is_confirmed(op) || op->flush.has_ended;
}

/* Whether the proxy has the operation, and has seen no sign that the GPU started it. */
static bool is_only_posted(const struct queued_op *op)
{
    return fields_get(&op->enqueued.fields, FIELD_CALLS, NONE) == PROXY_ONLY_POSTED;
}

static bool is_under_way(const struct queued_op *op)
{
    return op->has_run && fields_has(&op->run.fields, FIELD_UNFINISHED);
}

static bool lasted_long(const struct hang_model *model, const struct queued_op *op)
{
    return op->run.end_ns - op->run.start_ns >= model->after_ns;
}

/* Returns NULL when out of memory. */
static struct member_progress *progress_of(struct hang_model *model, const struct op_call *call)
{
    return hang_map_object(model, &model->progress, member_key(call),
                           sizeof(struct member_progress));
}

/* The first pass. It also watches the peers of each operation that may be open or aborted. */
static void note_progress(struct hang_model *model, const struct queued_op *op,
                          const struct op_call *call)
{
    if (!is_confirmed(op) || lasted_long(model, op) || call->has_open_proxy)
        peer_progress_watch(model, call);
    if (!is_confirmed(op) && has_ended(op))
        comms_add_end(model, call);
    if (!has_ended(op) && !is_under_way(op))
        return;
    struct member_progress *progress = progress_of(model, call);

    if (!progress)
        return;
    struct launch_time *last = has_ended(op) ? &progress->ended : &progress->begun;

    if (call->start_ns >= last->enqueued_ns)
        *last = (struct launch_time){call->start_ns, call->launch};
}

/* The second pass. */
static void note_message(struct hang_model *model, const struct queued_op *op,
                         const struct op_call *call)
{
    peer_progress_count(model, call, is_under_way(op), has_ended(op));
}

/* Whether the call is in an earlier launch than `later`. A communicator's launches run one after
 * another, so the call has then ended if `later` has begun. */
static bool is_before(const struct op_call *call, struct launch_time later)
{
    return later.enqueued_ns > call->start_ns && later.launch != call->launch;
}

/* For a call that is seen neither to be open nor to have ended: flags its rank, if that has been
 * idle long enough for a hang and no partner has finished the call. */
static void note_unconfirmed(const struct hang_model *model, const struct op_call *call,
                             struct peer_state peers, int64_t until_ns)
{
    struct hang_rank *rank = &model->ranks[call->rank];
    int64_t active_ns = MAX(rank->gpu_ns, rank->enqueued_ns);

    rank->is_unconfirmed |= !peers.has_ended && until_ns - active_ns >= model->after_ns;
}

/* Whether an operation was ended by the destruction of its communicator. All its ranks have
 * enqueued it, and it was open for at least after_ns, until `end_ns`. */
static bool ended_with_communicator(struct hang_model *model, const struct queued_op *op,
                                    const struct op_call *call, int64_t end_ns)
{
    const struct hang_rank *rank = &model->ranks[call->rank];
    int64_t destroyed_ns = nccl_members_destroyed_ns(model, call);

    if (destroyed_ns < call->start_ns || rank->enqueued_ns > end_ns)
        return false;
    /* An open proxy proves it, unless its end may have been lost, or the operation's run was too
     * short to be kept. */
    if (call->has_open_proxy && rank->gap_ns < call->start_ns &&
        (op->has_run || is_only_posted(op)))
        return true;
    if (!ranks_may_wait(model->trace, call->rank) || rank->sent_ns > call->since_ns)
        return false;
    if (is_confirmed(op))
        return destroyed_ns - end_ns <= MAX_ABORT_NS;
    if (call->flushed_ns)
        return true;
    note_unconfirmed(model, call, peer_progress_of(model, call), end_ns);
    return false;
}

/* Whether an operation that ended at `end_ns` had hung until it was aborted; if so, `call` is set
 * up as open. A watchdog such as PyTorch's ends a hang by aborting the communicator, which makes
 * its kernels return. A rank that went on to other operations and exited cleanly has recovered. */
static bool was_aborted(struct hang_model *model, const struct queued_op *op, struct op_call *call,
                        int64_t end_ns)
{
    enum rank_end end = model->trace->ranks.items[call->rank].end;
    /* If only the abort unblocked its stream, its kernel ran late and returned at once. */
    bool was_queued =
        is_only_posted(op) && (!op->has_run || (is_confirmed(op) && !lasted_long(model, op)));

    if (was_queued)
        call->since_ns = call->start_ns;
    if (end == RANK_RUNNING || end == RANK_LOST || end_ns - call->since_ns < model->after_ns ||
        (!ranks_may_wait(model->trace, call->rank) &&
         model->ranks[call->rank].enqueued_ns > end_ns))
        return false;
    call->state = was_queued ? CALL_QUEUED : CALL_INSIDE;
    call->is_inferred = call->was_aborted = true;
    call->has_returned = is_confirmed(op);
    call->is_unseen = !call->has_returned && !is_under_way(op);
    call->lacks_partner = peer_progress_of(model, call).is_lacking;
    call->is_paired = call->kind == CALL_MESSAGE && !call->lacks_partner;
    return call->lacks_partner || ended_with_communicator(model, op, call, end_ns);
}

/* Whether the call's kernel would be in the trace by now if it had ended: CUPTI saw its launch, and
 * has been recording ever since. */
static bool is_overdue(const struct hang_rank *rank, const struct op_call *call)
{
    return !launch_is_counted(call->launch) && rank->has_gpu_work &&
           rank->gpu_gap_ns < call->start_ns;
}

/* Deduces the state of an operation that shows no sign of having started. Returns false if nothing
 * shows that it is open either. */
static bool find_silent_state(const struct hang_model *model, const struct queued_op *op,
                              struct op_call *call, struct peer_state peers)
{
    const struct hang_rank *rank = &model->ranks[call->rank];
    bool is_posted = is_only_posted(op);

    /* It may have run after the capture window closed. */
    if (!is_posted && rank->window.name && rank->until_ns - rank->window.end_ns >= model->after_ns)
        return false;
    call->state = op->has_run ? CALL_INSIDE : CALL_QUEUED;
    call->is_unseen = op->has_run;
    call->since_ns = MAX(call->start_ns, rank->gpu_ns);
    /* Timed channels that never report prove nothing, unless a partner's do report. */
    if (is_posted || (!op->has_run && peers.is_under_way))
        return true;
    call->is_inferred = true;
    if (peers.is_lacking)
        return true;
    /* CUDA's launch queue is finite, so a rank that keeps enqueueing is not stuck. */
    call->since_ns = MAX(call->since_ns, rank->enqueued_ns);
    if (peers.has_ended)
        return false;
    /* If other streams have run since the flush, they may have waited for it, so it may be over. */
    bool seems_open = call->flushed_ns ? rank->gpu_ns <= call->flushed_ns : is_overdue(rank, call);

    if (seems_open || peers.is_under_way)
        return true;
    note_unconfirmed(model, call, peers, rank->until_ns);
    return false;
}

/* Deduces an operation's state into `call`. Returns false if it has ended, or nothing shows that it
 * is open. */
static bool find_state(struct hang_model *model, const struct queued_op *op,
                       const struct member_progress *progress, struct op_call *call)
{
    int64_t destroyed_ns = nccl_members_destroyed_ns(model, call);

    if (op->has_run)
        call->since_ns = op->run.start_ns;
    if (is_confirmed(op))
        return was_aborted(model, op, call, op->run.end_ns);
    if (has_ended(op) || is_before(call, progress->ended))
        return false;
    if (destroyed_ns && destroyed_ns >= call->start_ns)
        return was_aborted(model, op, call, destroyed_ns);
    if (!ranks_may_wait(model->trace, call->rank))
        return false;
    struct peer_state peers = peer_progress_of(model, call);

    if (peers.is_unknowable) {
        note_unconfirmed(model, call, peers, model->ranks[call->rank].until_ns);
        return false;
    }
    call->lacks_partner = peers.is_lacking;
    call->is_paired = call->kind == CALL_MESSAGE && !peers.is_lacking;
    if (!is_under_way(op))
        return !is_before(call, progress->begun) && find_silent_state(model, op, call, peers);
    call->state = CALL_INSIDE;
    return true;
}

/* Counts an inferred call against MAX_INFERRED_LAUNCHES, and returns whether it may be kept. */
static bool may_infer(struct member_progress *progress, const struct op_call *call)
{
    struct inferred_launches *inferred = &progress->inferred[call->lacks_partner];

    inferred->count += inferred->last_launch != call->launch;
    inferred->last_launch = call->launch;
    return inferred->count <= MAX_INFERRED_LAUNCHES;
}

/* The third pass. */
static void keep_if_open(struct hang_model *model, const struct queued_op *op,
                         const struct op_call *enqueued)
{
    struct member_progress *progress = progress_of(model, enqueued);
    struct op_call call = *enqueued;

    /* A message to oneself waits for nobody. */
    if (!progress || (call.kind == CALL_MESSAGE && call.group_rank == call.group_peer))
        return;
    if (find_state(model, op, progress, &call) && (!call.is_inferred || may_infer(progress, &call)))
        HANG_PUSH(model, model->nccl_calls, call);
}

typedef void visitor(struct hang_model *model, const struct queued_op *op,
                     const struct op_call *call);

static void visit_operation(struct hang_model *model, visitor *visit, struct queued_op *op)
{
    struct op_call call = call_of(model->trace, &op->enqueued);

    op->flush = flushes_find(model, &op->enqueued);
    call.flushed_ns = op->flush.at_ns;
    call.has_open_proxy = fields_has(&op->enqueued.fields, FIELD_CALLS);
    visit(model, op, &call);
}

/* Makes one pass over the sorted events, and visits each operation with its run if it has one. */
static int each_operation(struct hang_model *model, visitor *visit, struct error *err)
{
    struct sorter *sorter = model->operations;
    struct sorted_record record;
    struct queued_op op;
    /* The key of the current operation's run; all zeroes before the first. */
    struct sort_key run_key = {{0}};
    int rc = sorter_rewind(sorter, err);

    while (rc >= 0 && (rc = sorter_next(sorter, &record, err)) > 0) {
        struct sort_key its_run = {{record.key.part[0], record.key.part[1], RECORD_RUN}};
        bool is_current = sort_key_equal(its_run, run_key);

        if (record.key.part[2] != RECORD_RUN) {
            if (run_key.part[2] && !is_current)
                visit_operation(model, visit, &op);
            event_unpack(&op.enqueued, record.data);
            op.has_run = false;
            run_key = its_run;
        } else if (is_current) {
            event_unpack(&op.run, record.data);
            op.has_run = true;
        }
    }
    if (rc == 0 && run_key.part[2])
        visit_operation(model, visit, &op);
    return rc;
}

static int compare_by_rank(const void *left, const void *right)
{
    const struct op_call *a = left, *b = right;

    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns) : COMPARE(a->key, b->key);
}

static bool is_surely_stuck(const struct op_call *call)
{
    return !call->is_inferred || call->lacks_partner || call->has_open_proxy;
}

/* Moves the open calls into the model. One that is not seen to have started is taken to be queued
 * behind its rank's earlier launches. But those may seem open only because CUPTI withholds their
 * kernels, so they must not hide a later call that is surely stuck. */
static void keep_in_order(struct hang_model *model)
{
    const struct op_call *first = NULL, *first_stuck = NULL;

    ARRAY_SORT(model->nccl_calls, compare_by_rank);
    for (struct op_call *call = model->nccl_calls.items; call < ARRAY_END(model->nccl_calls);
         call++) {
        if (!first || first->rank != call->rank) {
            first = call;
            first_stuck = NULL;
        }
        if (!first_stuck && is_surely_stuck(call))
            first_stuck = call;
        const struct op_call *ahead = is_surely_stuck(call) ? first_stuck : first;

        if ((call->is_unseen || call->was_aborted) && ahead->launch != call->launch)
            call->state = CALL_QUEUED;
        if (call->state != CALL_QUEUED || call->kind != CALL_CREATION)
            HANG_PUSH(model, model->calls, *call);
    }
}

int nccl_queue_find_calls(struct hang_model *model, struct error *err)
{
    int rc = each_operation(model, note_progress, err);

    if (rc == 0 && model->channels.count)
        rc = each_operation(model, note_message, err);
    if (rc == 0)
        rc = each_operation(model, keep_if_open, err);
    keep_in_order(model);
    return rc;
}
