/* A sort brings each of NCCL's operations together with its run. One pass finds how far each member
 * of a communicator is known to have come, a second how far the peers of its open messages have,
 * and a third keeps what is still open. */
#include <stdlib.h>

#include "analysis/hang/model.h"
#include "base/clock.h"
#include "base/model/nccl_events.h"

/* Of each member. Nothing else bounds the operations whose state is inferred. */
#define MAX_GUESSED_LAUNCHES 16

/* From when an abort makes a kernel return until NCCL has freed the communicator. */
#define MAX_ABORT_NS (5 * NS_PER_S)

struct operation {
    struct event enqueued, run;
    bool has_run;
    struct flush flush;
};

/* Of an operation's events in the sort. */
enum part {
    PART_STAND_IN, /* its run, where its enqueueing may have been left out */
    PART_ENQUEUE,
    PART_RUN,
};

struct moment {
    int64_t enqueued_ns, launch;
};

struct progress {
    struct moment ended, begun; /* a member's last operations that are known to have */
    struct guesses {
        int64_t last_launch, count;
    } guesses[2]; /* those that have their partners, and those that lack one */
};

struct sweep {
    struct hang_model *model;
    struct map progress; /* by group and place */
    struct peers peers;
    struct call_list open;
};

/* Without NCCL's own times, its kernel or its network steps, a run only repeats the enqueueing. */
bool queue_is_confirmed(const struct event *run)
{
    return !fields_has(&run->fields, FIELD_UNFINISHED) &&
           (fields_get(&run->fields, FIELD_SLACK_NS, 0) != SLACK_UNKNOWN ||
            fields_has(&run->fields, FIELD_CORRELATION) || fields_has(&run->fields, FIELD_DONE_NS));
}

/* NCCL's events that belong to no launch. */
static void take_other(struct hang_model *model, const struct event *event)
{
    if (fields_has(&event->fields, FIELD_ENQUEUED)) {
        if (fields_has(&event->fields, FIELD_UNFINISHED))
            HANG_PUSH(model, model->connecting, call_of(model->trace, event));
    } else if (event_communicates(event)) {
        model->has_unreported_replays |= fields_has(&event->fields, FIELD_TAG);
    } else if (event->shape == SHAPE_MARK) {
        members_take_mark(model, event);
    }
}

int queue_take(struct hang_model *model, const struct event *event, struct error *err)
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
                            is_run ? PART_RUN : PART_ENQUEUE}};

    if (!is_run)
        model->ranks[rank].enqueued_ns = MAX(model->ranks[rank].enqueued_ns, event->start_ns);
    if (!is_run && fields_has(fields, FIELD_TAG))
        model->trace->failed |=
            !map_insert(&model->replayed, (uint64_t)fields_get(fields, FIELD_GROUP, 0));
    if (model->any_may_wait)
        return sorter_add_event(model->operations, key, event, err);
    /* In a job that ended well, only a collective that was aborted matters. It has a proxy that
     * never ended, or a long run, which stands in for its enqueueing too. */
    if (op_family(event_op(event)) != FAMILY_COLLECTIVE)
        return 0;
    if (!is_run)
        return fields_has(fields, FIELD_CALLS)
                   ? sorter_add_event(model->operations, key, event, err)
                   : 0;
    if (event->end_ns - event->start_ns < model->after_ns)
        return 0;
    int rc = sorter_add_event(model->operations, key, event, err);

    key.part[2] = PART_STAND_IN;
    return rc < 0 ? rc : sorter_add_event(model->operations, key, event, err);
}

static bool is_confirmed(const struct operation *operation)
{
    return operation->has_run && queue_is_confirmed(&operation->run);
}

static bool has_ended(const struct operation *operation)
{
    return is_confirmed(operation) || operation->flush.has_ended;
}

static bool is_only_posted(const struct operation *operation)
{
    return fields_get(&operation->enqueued.fields, FIELD_CALLS, NONE) == PROXY_ONLY_POSTED;
}

static bool is_under_way(const struct operation *operation)
{
    return operation->has_run && fields_has(&operation->run.fields, FIELD_UNFINISHED);
}

static bool lasted_long(const struct sweep *sweep, const struct operation *operation)
{
    return operation->run.end_ns - operation->run.start_ns >= sweep->model->after_ns;
}

static struct progress *progress_of(struct sweep *sweep, const struct call *call)
{
    struct progress *progress =
        map_find_or_add(&sweep->progress, member_key(call), sizeof(*progress));

    sweep->model->trace->failed |= !progress;
    return progress;
}

static void note_progress(struct sweep *sweep, const struct operation *operation,
                          const struct call *call)
{
    if (!is_confirmed(operation) || lasted_long(sweep, operation) || call->has_open_proxy)
        peers_watch(&sweep->peers, call);
    if (!is_confirmed(operation) && has_ended(operation))
        tallies_add_end(sweep->model, call);
    if (!has_ended(operation) && !is_under_way(operation))
        return;
    struct progress *progress = progress_of(sweep, call);

    if (!progress)
        return;
    struct moment *last = has_ended(operation) ? &progress->ended : &progress->begun;

    if (call->start_ns >= last->enqueued_ns)
        *last = (struct moment){call->start_ns, call->launch};
}

static void note_message(struct sweep *sweep, const struct operation *operation,
                         const struct call *call)
{
    peers_count(&sweep->peers, call, is_under_way(operation), has_ended(operation));
}

/* A communicator's launches run one after another. */
static bool is_before(const struct call *call, struct moment later)
{
    return later.enqueued_ns > call->start_ns && later.launch != call->launch;
}

/* Nothing shows that it has ended, nor that it is open. */
static void note_unconfirmed(const struct sweep *sweep, const struct call *call,
                             struct peer_state peers, int64_t until_ns)
{
    struct rank_state *rank = &sweep->model->ranks[call->rank];
    int64_t active_ns = MAX(rank->gpu_ns, rank->enqueued_ns);

    rank->is_unconfirmed |= !peers.has_ended && until_ns - active_ns >= sweep->model->after_ns;
}

/* For one that all its ranks have enqueued, and that was open for long until `end_ns`. */
static bool ended_with_communicator(struct sweep *sweep, const struct operation *operation,
                                    const struct call *call, int64_t end_ns)
{
    const struct hang_model *model = sweep->model;
    const struct rank_state *rank = &model->ranks[call->rank];
    int64_t destroyed_ns = members_destroyed_ns(model, call);

    if (destroyed_ns < call->start_ns || rank->enqueued_ns > end_ns)
        return false;
    /* Unless the proxy's end may have been lost, or its run was too short to be kept. */
    if (call->has_open_proxy && rank->gap_ns < call->start_ns &&
        (operation->has_run || is_only_posted(operation)))
        return true;
    if (!ranks_may_wait(model->trace, call->rank) || rank->sent_ns > call->since_ns)
        return false;
    if (is_confirmed(operation))
        return destroyed_ns - end_ns <= MAX_ABORT_NS;
    if (call->flushed_ns)
        return true;
    note_unconfirmed(sweep, call, peers_of(&sweep->peers, call), end_ns);
    return false;
}

/* A watchdog ends a hang by aborting the communicator, which makes its kernels return. A rank that
 * went on to other operations and ended well has recovered. */
static bool was_aborted(struct sweep *sweep, const struct operation *operation, struct call *call,
                        int64_t end_ns)
{
    const struct hang_model *model = sweep->model;
    enum rank_end end = model->trace->ranks.items[call->rank].end;
    /* If its stream came free only with the abort, its kernel has returned at once. */
    bool was_queued =
        is_only_posted(operation) &&
        (!operation->has_run || (is_confirmed(operation) && !lasted_long(sweep, operation)));

    if (was_queued)
        call->since_ns = call->start_ns;
    if (end == RANK_RUNNING || end == RANK_LOST || end_ns - call->since_ns < model->after_ns ||
        (!ranks_may_wait(model->trace, call->rank) &&
         model->ranks[call->rank].enqueued_ns > end_ns))
        return false;
    call->state = was_queued ? CALL_QUEUED : CALL_INSIDE;
    call->is_guess = call->was_aborted = true;
    call->has_returned = is_confirmed(operation);
    call->is_unseen = !call->has_returned && !is_under_way(operation);
    call->lacks_partner = peers_of(&sweep->peers, call).is_lacking;
    call->is_paired = call->kind == CALL_MESSAGE && !call->lacks_partner;
    return call->lacks_partner || ended_with_communicator(sweep, operation, call, end_ns);
}

/* A launch that CUPTI saw would have its kernel by now. */
static bool is_overdue(const struct rank_state *rank, const struct call *call)
{
    return !launch_is_counted(call->launch) && rank->has_gpu_work &&
           rank->gpu_gap_ns < call->start_ns;
}

/* For one that shows no sign of having begun. False if nothing shows that it is open either. */
static bool find_silent_state(const struct sweep *sweep, const struct operation *operation,
                              struct call *call, struct peer_state peers)
{
    const struct rank_state *rank = &sweep->model->ranks[call->rank];
    bool is_posted = is_only_posted(operation);

    /* It may have run after the recording stopped. */
    if (!is_posted && rank->window.name &&
        rank->until_ns - rank->window.end_ns >= sweep->model->after_ns)
        return false;
    call->state = operation->has_run ? CALL_INSIDE : CALL_QUEUED;
    call->is_unseen = operation->has_run;
    call->since_ns = MAX(call->start_ns, rank->gpu_ns);
    /* Channels that never report prove nothing, unless a partner's do. */
    if (is_posted || (!operation->has_run && peers.is_under_way))
        return true;
    call->is_guess = true;
    if (peers.is_lacking)
        return true;
    /* CUDA's queue is finite, so a rank that goes on enqueueing is not stuck. */
    call->since_ns = MAX(call->since_ns, rank->enqueued_ns);
    if (peers.has_ended)
        return false;
    /* Other streams that have gone on since a flush may have waited for it. */
    bool seems_open = call->flushed_ns ? rank->gpu_ns <= call->flushed_ns : is_overdue(rank, call);

    if (seems_open || peers.is_under_way)
        return true;
    note_unconfirmed(sweep, call, peers, rank->until_ns);
    return false;
}

/* False if the operation is over. */
static bool find_state(struct sweep *sweep, const struct operation *operation,
                       const struct progress *progress, struct call *call)
{
    int64_t destroyed_ns = members_destroyed_ns(sweep->model, call);

    if (operation->has_run)
        call->since_ns = operation->run.start_ns;
    if (is_confirmed(operation))
        return was_aborted(sweep, operation, call, operation->run.end_ns);
    if (has_ended(operation) || is_before(call, progress->ended))
        return false;
    if (destroyed_ns && destroyed_ns >= call->start_ns)
        return was_aborted(sweep, operation, call, destroyed_ns);
    if (!ranks_may_wait(sweep->model->trace, call->rank))
        return false;
    struct peer_state peers = peers_of(&sweep->peers, call);

    if (peers.is_unknowable) {
        note_unconfirmed(sweep, call, peers, sweep->model->ranks[call->rank].until_ns);
        return false;
    }
    call->lacks_partner = peers.is_lacking;
    call->is_paired = call->kind == CALL_MESSAGE && !peers.is_lacking;
    if (!is_under_way(operation))
        return !is_before(call, progress->begun) &&
               find_silent_state(sweep, operation, call, peers);
    call->state = CALL_INSIDE;
    return true;
}

static bool may_guess(struct progress *progress, const struct call *call)
{
    struct guesses *guesses = &progress->guesses[call->lacks_partner];

    guesses->count += guesses->last_launch != call->launch;
    guesses->last_launch = call->launch;
    return guesses->count <= MAX_GUESSED_LAUNCHES;
}

static void keep_if_open(struct sweep *sweep, const struct operation *operation,
                         const struct call *enqueued)
{
    struct progress *progress = progress_of(sweep, enqueued);
    struct call call = *enqueued;

    /* A message to oneself waits for nobody. */
    if (!progress || (call.kind == CALL_MESSAGE && call.place == call.peer_place))
        return;
    if (find_state(sweep, operation, progress, &call) &&
        (!call.is_guess || may_guess(progress, &call)))
        HANG_PUSH(sweep->model, sweep->open, call);
}

typedef void visitor(struct sweep *sweep, const struct operation *operation,
                     const struct call *call);

static void visit_operation(struct sweep *sweep, visitor *visit, struct operation *operation)
{
    struct call call = call_of(sweep->model->trace, &operation->enqueued);

    operation->flush = flushes_find(sweep->model, &operation->enqueued);
    call.flushed_ns = operation->flush.at_ns;
    call.has_open_proxy = fields_has(&operation->enqueued.fields, FIELD_CALLS);
    visit(sweep, operation, &call);
}

static int each_operation(struct sweep *sweep, visitor *visit, struct error *err)
{
    struct sorter *sorter = sweep->model->operations;
    struct sorted_record record;
    struct operation operation;
    struct sort_key run_key = {{0}}; /* of the operation at hand; its last part is 0 without one */
    int rc = sorter_rewind(sorter, err);

    while (rc >= 0 && (rc = sorter_next(sorter, &record, err)) > 0) {
        struct sort_key its_run = {{record.key.part[0], record.key.part[1], PART_RUN}};
        bool is_at_hand = sort_key_equal(its_run, run_key);

        if (record.key.part[2] != PART_RUN) {
            if (run_key.part[2] && !is_at_hand)
                visit_operation(sweep, visit, &operation);
            event_unpack(&operation.enqueued, record.data);
            operation.has_run = false;
            run_key = its_run;
        } else if (is_at_hand) {
            event_unpack(&operation.run, record.data);
            operation.has_run = true;
        }
    }
    if (rc == 0 && run_key.part[2])
        visit_operation(sweep, visit, &operation);
    return rc;
}

static void add_connecting(struct sweep *sweep)
{
    struct hang_model *model = sweep->model;

    for (size_t i = 0; i < model->connecting.count; i++) {
        struct call call = model->connecting.items[i];

        call.is_connecting = call.is_unseen = true;
        if (ranks_may_wait(model->trace, call.rank))
            HANG_PUSH(model, sweep->open, call);
    }
}

static int compare_by_rank(const void *left, const void *right)
{
    const struct call *a = left, *b = right;

    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns) : COMPARE(a->key, b->key);
}

static bool is_surely_stuck(const struct call *call)
{
    return !call->is_guess || call->lacks_partner || call->has_open_proxy;
}

/* An operation that is not seen to have begun is taken to be queued behind its rank's earlier ones.
 * But those may be open only because CUPTI holds their kernels back, so they do not hide one that
 * lacks a partner. */
static void keep_in_order(struct sweep *sweep)
{
    const struct call *first = NULL, *first_stuck = NULL;

    ARRAY_SORT(sweep->open, compare_by_rank);
    for (struct call *call = sweep->open.items; call < ARRAY_END(sweep->open); call++) {
        if (!first || first->rank != call->rank) {
            first = call;
            first_stuck = NULL;
        }
        if (!first_stuck && is_surely_stuck(call))
            first_stuck = call;
        const struct call *ahead = is_surely_stuck(call) ? first_stuck : first;

        if ((call->is_unseen || call->was_aborted) && ahead->launch != call->launch)
            call->state = CALL_QUEUED;
        if (call->state != CALL_QUEUED || call->kind != CALL_CREATION)
            HANG_PUSH(sweep->model, sweep->model->calls, *call);
    }
}

int queue_find_calls(struct hang_model *model, struct error *err)
{
    struct sweep sweep = {.model = model, .peers = {.model = model}};
    int rc = each_operation(&sweep, note_progress, err);

    if (rc == 0 && sweep.peers.channels.count)
        rc = each_operation(&sweep, note_message, err);
    if (rc == 0)
        rc = each_operation(&sweep, keep_if_open, err);
    add_connecting(&sweep);
    keep_in_order(&sweep);
    MAP_EACH (slot, &sweep.progress)
        free(slot->pointer);
    map_free(&sweep.progress);
    peers_free(&sweep.peers);
    free(sweep.open.items);
    return rc;
}
