/* Groups the calls by operation, keeps the operations that have made no progress for after_ns, and
 * finds which ranks wait in each and which are missing from it.
 *
 * Some calls are open only because of another one. Those are recognised from a first list of stuck
 * operations and then released, so the list is made several times. */
#include <stdlib.h>

#include "analysis/hang/model.h"

/* Limits the stuck operations of a communicator that need a walk over its members. The oldest are
 * examined, since later ones usually just follow from them. */
#define MAX_STUCK_PER_GROUP 16

/* Limits the calls of nccl_launches_release(). Each follows a chain of launches one rank further,
 * and makes the list again. */
#define MAX_RELEASES 64

/* The passes that make the list. Each leaves out what an earlier one has explained. */
enum stuck_pass {
    PASS_WAITED_IN, /* operations in which some rank waits */
    PASS_QUEUED,    /* operations that no rank has started */
    PASS_BOUNDARY,  /* MPI_Init and MPI_Finalize, which wait for all ranks, whatever blocks those */
};

struct stuck_search {
    struct hang_model *model;
    ARRAY(struct call_range) ops; /* the oldest first */
    /* By group: how many operations have needed a walk over its members. */
    struct map walks;
};

static int compare_calls(const void *left, const void *right)
{
    const struct op_call *a = left, *b = right;

    if (a->key != b->key)
        return COMPARE(a->key, b->key);
    if (a->group_rank != b->group_rank)
        return COMPARE(a->group_rank, b->group_rank);
    return a->state != b->state ? COMPARE(a->state, b->state) : COMPARE(a->start_ns, b->start_ns);
}

static int64_t first_start(struct call_range calls)
{
    int64_t first_ns = INT64_MAX;

    for (const struct op_call *call = calls.first; call < calls.end; call++)
        first_ns = MIN(first_ns, call->start_ns);
    return first_ns;
}

static int64_t last_arrival(struct call_range calls)
{
    int64_t last_ns = 0;

    for (const struct op_call *call = calls.first; call < calls.end; call++)
        last_ns = MAX(last_ns, call->since_ns);
    return last_ns;
}

static int compare_ops(const void *left, const void *right)
{
    const struct call_range *a = left, *b = right;
    int64_t a_ns = first_start(*a), b_ns = first_start(*b);

    return a_ns != b_ns ? COMPARE(a_ns, b_ns) : COMPARE(a->first->key, b->first->key);
}

/* Sorts the calls by key, and makes each run of one key an operation. */
static void group_calls(struct stuck_search *search)
{
    struct hang_model *model = search->model;
    const struct op_call *end = ARRAY_END(model->calls);

    search->ops.count = 0;
    ARRAY_SORT(model->calls, compare_calls);
    for (const struct op_call *first = model->calls.items, *at = first; first < end; first = at) {
        while (at < end && at->key == first->key)
            at++;
        HANG_PUSH(model, search->ops, (struct call_range){first, at});
    }
}

/* Gives unpaired messages to or from one rank the same key. All ranks that wait for the same thing
 * from that rank are then reported as one hang. */
static void gather_lone_messages(struct stuck_search *search)
{
    struct op_call *all = search->model->calls.items;

    for (size_t i = 0; i < search->ops.count; i++) {
        struct call_range calls = search->ops.items[i];
        bool is_paired = false;

        for (const struct op_call *call = calls.first; call < calls.end; call++)
            is_paired |= call->is_paired || call_sends(call) != call_sends(calls.first);
        for (struct op_call *call = all + (calls.first - all); call < calls.end; call++) {
            int64_t parts[] = {(int64_t)call->group, call->op, call->group_peer, call->tag};

            call->is_paired = is_paired;
            if (call->kind == CALL_MESSAGE && !is_paired)
                call->key = hash_bytes(parts, sizeof(parts));
        }
    }
}

/* Whether a call is under way as far as its own rank is concerned. MPI advances a posted request
 * during any MPI call, and PyTorch's other backends have threads for that. */
static bool has_arrived(const struct hang_model *model, const struct op_call *call)
{
    return call->state != CALL_QUEUED &&
           (call->state != CALL_POSTED || call->is_hooked || model->ranks[call->rank].is_in_mpi);
}

/* Whether a call counts as finished only because nothing shows that it is open. */
static bool is_unconfirmed(const struct hang_model *model, const struct op_call *call)
{
    return call->state == CALL_FINISHED &&
           (call->kind != CALL_COLLECTIVE || comms_last_finished(model, call) < call->seq);
}

/* Adds the rank of a call to the operation's lists. A rank that was still there at hung_ns did not
 * cause the hang by going away later, as when its watchdog kills it. */
static void classify_caller(struct hang_model *model, struct stuck_op *stuck,
                            const struct op_call *call, int64_t hung_ns)
{
    const struct hang_rank *rank = &model->ranks[call->rank];

    if (rank->presence != PRESENT && rank->until_ns < hung_ns &&
        (call->state != CALL_FINISHED || call->is_paired))
        HANG_PUSH(model, stuck->vanished, call->rank);
    else if (call->state == CALL_INSIDE)
        HANG_PUSH(model, stuck->waiting, call->rank);
    else if (!has_arrived(model, call))
        HANG_PUSH(model, stuck->unstarted, call->rank);
    if (call->is_unseen && (call->state == CALL_INSIDE || is_unconfirmed(model, call)))
        HANG_PUSH(model, stuck->unseen, call->rank);
}

/* Adds a rank that has not made the call. It could have made it at any time after called_ns. */
static void add_absent(struct hang_model *model, struct stuck_op *stuck, int rank,
                       int64_t called_ns)
{
    HANG_PUSH(model, stuck->absent, rank);
    doubt_if(stuck, ranks_is_blind(model, rank, called_ns), DOUBT_UNRECORDED_CALL);
}

/* Whether a member has a call in `rest`, which is moved past the calls of lower members. */
static bool has_member(struct call_range *rest, int group_rank)
{
    while (rest->first < rest->end && rest->first->group_rank < group_rank)
        rest->first++;
    return rest->first < rest->end && rest->first->group_rank == group_rank;
}

static uint64_t host_of(const struct hang_model *model, const struct group_member *member)
{
    return (uint64_t)model->trace->ranks.items[member->rank].host;
}

/* Whether a member that has reported no graph replay of this call would have, had it run one. A
 * rank that is alone on its host must use the network, where NCCL reports replays. But that proves
 * something only for the first replay: a rank that ran earlier ones without a report never reports
 * any. */
static bool must_report(const struct hang_model *model, const struct op_call *call,
                        const struct group_member *member, const struct map *hosts)
{
    const struct map_slot *host = map_find(hosts, host_of(model, member));
    return !call_may_go_unreported(call) || (call->seq == 0 && host && host->number == 1);
}

/* Adds a member that has no call in the operation to its lists, judging by that member's
 * counter. */
static void classify_member(struct hang_model *model, struct stuck_op *stuck,
                            const struct group_member *member, const struct map *hosts)
{
    const struct op_call *call = stuck->call;
    const struct seq_counter *counter = call->kind == CALL_COLLECTIVE ? member->counter : NULL;
    bool is_present = model->ranks[member->rank].presence == PRESENT;

    if (counter && counter->finished >= call->seq) {
        stuck->has_ended_somewhere = true;
        return;
    }
    if (counter && counter->enqueued >= call->seq) {
        if (!is_present)
            HANG_PUSH(model, stuck->vanished, member->rank);
        else if (call->is_nccl)
            HANG_PUSH(model, stuck->unseen, member->rank);
    } else if (is_present && (!counter || counter->enqueued == NONE) &&
               !must_report(model, call, member, hosts)) {
        HANG_PUSH(model, stuck->unseen, member->rank);
    } else {
        add_absent(model, stuck, member->rank, call->kind == CALL_MESSAGE ? 0 : member->called_ns);
    }
}

static void find_absent_members(struct hang_model *model, struct stuck_op *stuck,
                                struct call_range calls)
{
    const struct op_call *call = stuck->call;
    struct member_walk walk = comms_members(model, call->group);
    enum op op = counted_op(call->op, call->is_nccl);
    struct group_member member;
    struct map hosts = {0};
    int64_t size = 0, members = 0;

    /* must_report() needs the number of members on each host. */
    struct member_walk all = walk;

    while (call_may_go_unreported(call) && comms_next_member(&all, OP_NONE, NONE, &member))
        ++*hang_map_number(model, &hosts, host_of(model, &member));
    for (const struct seq_counter *counter = walk.at; counter < walk.end; counter++)
        size = MAX(size, counter->group_size);
    for (; comms_next_member(&walk, op, call->is_nccl ? call->tag : NONE, &member); members++) {
        if (!has_member(&calls, member.group_rank))
            classify_member(model, stuck, &member, &hosts);
    }
    map_free(&hosts);
    stuck->unknown_members = MAX(size - members, 0);
}

/* Finds the ranks that the operation needs, and that have no call in it. */
static void find_absent(struct hang_model *model, struct stuck_op *stuck, struct call_range calls)
{
    const struct op_call *call = stuck->call;
    int peer = call_peer(call);

    if (call->kind == CALL_BOUNDARY) {
        for (int rank = 0; rank < (int)model->trace->ranks.count; rank++) {
            if (!has_member(&calls, rank) && ranks_may_wait(model->trace, rank))
                add_absent(model, stuck, rank, model->ranks[rank].last.start_ns);
        }
    } else if (call->kind == CALL_ONE_SIDED && peer != NONE) {
        if (model->ranks[peer].presence != PRESENT)
            HANG_PUSH(model, stuck->vanished, peer);
        else if (!model->ranks[peer].is_in_mpi)
            HANG_PUSH(model, stuck->unstarted, peer);
    } else if (call->kind == CALL_MESSAGE && !call->is_paired && peer != NONE) {
        add_absent(model, stuck, peer, 0);
    } else if (call->kind == CALL_MESSAGE && call->is_nccl) {
        stuck->unknown_members = !call->is_paired;
    } else if (call_is_for_all(call) || (call->kind == CALL_MESSAGE && !call->is_paired)) {
        find_absent_members(model, stuck, calls);
    }
}

/* Whether all ranks must pass the same size. MPI's other operations allow different ones. */
static bool needs_equal_sizes(const struct op_call *call)
{
    enum op op = call->op;

    return call->is_nccl || op == OP_BROADCAST || op == OP_REDUCE || op == OP_ALLREDUCE ||
           op == OP_ALLGATHER || op == OP_REDUCE_SCATTER || op == OP_SCAN || op == OP_EXSCAN;
}

/* Whether two calls of one operation match in op, root and size, as far as those are known. */
static bool agree(const struct op_call *a, const struct op_call *b)
{
    return (a->op == b->op || a->kind == CALL_MESSAGE) &&
           (a->root == b->root || a->root == NONE || b->root == NONE) &&
           (a->bytes == b->bytes || a->bytes == UNKNOWN || b->bytes == UNKNOWN ||
            !needs_equal_sizes(a));
}

/* Blames the calls that disagree with the majority, which the first loop finds by Boyer-Moore
 * voting. Without a majority, all ranks are blamed. */
static void find_mismatch(struct hang_model *model, struct stuck_op *stuck, struct call_range calls)
{
    const struct op_call *usual = calls.first;
    ptrdiff_t lead = 0, agreeing = 0;

    for (const struct op_call *call = calls.first; call < calls.end; call++) {
        usual = lead ? usual : call;
        lead += agree(call, usual) ? 1 : -1;
    }
    for (const struct op_call *call = calls.first; call < calls.end; call++)
        agreeing += agree(call, usual);
    if (agreeing == calls.end - calls.first)
        return;
    if (usual->kind == CALL_MESSAGE)
        usual = stuck->call;
    stuck->call = usual;
    for (const struct op_call *call = calls.first; call < calls.end; call++) {
        if (!stuck->odd && !agree(call, usual))
            stuck->odd = call;
        if (!agree(call, usual) || 2 * agreeing <= calls.end - calls.first)
            HANG_PUSH(model, stuck->culprits, call->rank);
    }
}

/* Whether a call is one that this pass looks for. */
static bool counts_in(const struct hang_model *model, const struct op_call *call,
                      enum stuck_pass pass)
{
    const struct hang_rank *rank = &model->ranks[call->rank];

    if ((call->kind == CALL_BOUNDARY) != (pass == PASS_BOUNDARY))
        return false;
    if (pass != PASS_QUEUED)
        return call->state == CALL_INSIDE;
    return call->state == CALL_QUEUED && rank->gpu_stuck_in == NONE && !rank->is_backed_up;
}

/* Prefers the call that has waited longer; but if both ends of a message are blocked, the send,
 * which says more. */
static bool represents_better(const struct op_call *call, const struct op_call *other)
{
    return call_sends(call) != call_sends(other) ? call_sends(call)
                                                 : call->since_ns < other->since_ns;
}

/* Gloo aborts a rank that gets more data than it expects, often one that made the right call. So a
 * mismatch that a rank did not survive counts however short it was. */
static bool is_fatal_mismatch(const struct hang_model *model, struct call_range calls)
{
    bool differs = false, has_victim = false;

    if (!calls.first->is_hooked || calls.first->kind != CALL_COLLECTIVE)
        return false;
    for (const struct op_call *call = calls.first; call < calls.end; call++) {
        enum rank_end end = model->trace->ranks.items[call->rank].end;

        differs |= !agree(call, calls.first);
        has_victim |= call->state == CALL_INSIDE &&
                      (call->failed_ns || (end != RANK_RUNNING && end != RANK_LOST));
    }
    return differs && has_victim;
}

/* Sets the operation's representative call, since_ns and waited_ns. Returns false if no call has
 * waited for after_ns. */
static bool find_age(const struct hang_model *model, struct stuck_op *stuck,
                     struct call_range calls, enum stuck_pass pass, int64_t after_ns)
{
    int64_t until_ns = 0;

    for (const struct op_call *call = calls.first; call < calls.end; call++) {
        if (pass == PASS_QUEUED && call->state == CALL_INSIDE)
            return false;
        if (!counts_in(model, call, pass))
            continue;
        int64_t waited_until_ns =
            call->failed_ns ? call->failed_ns : model->ranks[call->rank].until_ns;

        until_ns = MAX(until_ns, waited_until_ns);
        if (waited_until_ns - call->since_ns < after_ns)
            continue;
        stuck->since_ns = stuck->call ? MIN(stuck->since_ns, call->since_ns) : call->since_ns;
        if (!stuck->call || represents_better(call, stuck->call))
            stuck->call = call;
    }
    stuck->waited_ns = until_ns - stuck->since_ns;
    return stuck->call;
}

/* Whether the last rank arrived less than after_ns ago. The operation is then running, however long
 * the others have waited. */
static bool has_just_begun(const struct stuck_op *stuck, struct call_range calls, int64_t after_ns)
{
    if (stuck->absent.count || stuck->unstarted.count || stuck->unknown_members ||
        call_names_no_peer(stuck->call))
        return false;
    return stuck->since_ns + stuck->waited_ns - last_arrival(calls) < after_ns;
}

/* Marks a blocking MPI collective as finished if a later one on its communicator has finished. Its
 * end must have been among lost events. */
static void drop_overtaken(struct hang_model *model)
{
    for (struct op_call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (call->kind == CALL_COLLECTIVE && !call->is_nccl && !call->is_request &&
            comms_last_finished(model, call) > call->seq)
            call->state = CALL_FINISHED;
    }
}

static void free_stuck_op(struct stuck_op *stuck)
{
    free(stuck->waiting.items);
    free(stuck->absent.items);
    free(stuck->unstarted.items);
    free(stuck->vanished.items);
    free(stuck->unseen.items);
    free(stuck->culprits.items);
}

/* Records, in each rank that is blocked in these calls, the stuck operation that is about to be
 * added. */
static void mark_blocked_ranks(struct hang_model *model, struct call_range calls,
                               enum stuck_pass pass)
{
    for (const struct op_call *call = calls.first; call < calls.end; call++) {
        struct hang_rank *rank = &model->ranks[call->rank];
        bool is_held = counts_in(model, call, pass);

        rank->is_backed_up |= call->state == CALL_QUEUED;
        if (!is_held)
            continue;
        if (rank->stuck_in == NONE)
            rank->stuck_in = (int)model->stuck.count;
        if (rank->gpu_stuck_in == NONE && call->is_nccl)
            rank->gpu_stuck_in = (int)model->stuck.count;
    }
}

/* Whether the operation may be examined. Counts it against MAX_STUCK_PER_GROUP if it needs a walk
 * over the members, as a collective or a wildcard receive does. */
static bool may_walk(struct stuck_search *search, const struct op_call *call)
{
    if (call->kind != CALL_COLLECTIVE && (call->kind != CALL_MESSAGE || call_peer(call) != NONE))
        return true;
    if (++*hang_map_number(search->model, &search->walks, call->group) <= MAX_STUCK_PER_GROUP)
        return true;
    search->model->unexamined++;
    return false;
}

/* Examines one operation, and adds it to model->stuck if it is stuck. */
static void add_if_stuck(struct stuck_search *search, struct call_range calls, enum stuck_pass pass)
{
    struct hang_model *model = search->model;
    struct stuck_op stuck = {.root_cause = NONE, .next = NONE};
    int64_t after_ns = is_fatal_mismatch(model, calls) ? 0 : model->after_ns;

    if (!find_age(model, &stuck, calls, pass, after_ns) || !may_walk(search, stuck.call))
        return;
    int64_t hung_ns = last_arrival(calls) + after_ns;

    stuck.seq = stuck.call->seq;
    for (const struct op_call *call = calls.first; call < calls.end; call++) {
        /* The call's end may be among the lost events. */
        bool lost_since = model->ranks[call->rank].gap_ns >= call->start_ns;

        classify_caller(model, &stuck, call, hung_ns);
        stuck.seq = call->seq == stuck.seq ? stuck.seq : NONE;
        doubt_if(&stuck, call->state != CALL_FINISHED && lost_since, DOUBT_LOST_EVENTS);
    }
    find_absent(model, &stuck, calls);
    if (stuck.call->kind == CALL_COLLECTIVE ||
        (stuck.call->kind == CALL_MESSAGE && stuck.call->is_paired))
        find_mismatch(model, &stuck, calls);
    rank_list_sort_unique(&stuck.unseen);
    inferred_suspect_lone_unseen(model, &stuck, calls);
    inferred_add_doubts(model, &stuck, calls);
    rank_list_sort_unique(&stuck.waiting);
    rank_list_sort_unique(&stuck.absent);
    rank_list_sort_unique(&stuck.unstarted);
    rank_list_sort_unique(&stuck.vanished);
    if (has_just_begun(&stuck, calls, after_ns) || inferred_was_only_late(&stuck, calls) ||
        !ARRAY_RESERVE(model->stuck, 1)) {
        free_stuck_op(&stuck);
        return;
    }
    mark_blocked_ranks(model, calls, pass);
    model->stuck.items[model->stuck.count++] = stuck;
}

/* Makes model->stuck afresh from the calls' current states. */
static void list_stuck_ops(struct stuck_search *search)
{
    struct hang_model *model = search->model;

    stuck_ops_free(model);
    for (size_t i = 0; i < model->trace->ranks.count; i++) {
        model->ranks[i].stuck_in = model->ranks[i].gpu_stuck_in = NONE;
        model->ranks[i].is_backed_up = false;
    }
    map_clear(&search->walks);
    model->unexamined = 0;
    for (enum stuck_pass pass = 0; pass <= PASS_BOUNDARY; pass++) {
        if (pass == PASS_BOUNDARY && model->stuck.count)
            break;
        for (size_t i = 0; i < search->ops.count; i++)
            add_if_stuck(search, search->ops.items[i], pass);
    }
}

/* A rank in MPI_Waitall reports none of its requests as complete until all are. So if one of them
 * lacks its partner, those that have theirs are taken to be complete. */
static void release_answered_requests(struct hang_model *model)
{
    struct map unanswered = {0};

    for (const struct stuck_op *stuck = model->stuck.items; stuck < ARRAY_END(model->stuck);
         stuck++) {
        if (!stuck->absent.count && !stuck->vanished.count && !stuck->odd)
            continue;
        hang_map_number(model, &unanswered, stuck->call->key);
        for (size_t i = 0; i < stuck->waiting.count; i++)
            model->ranks[stuck->waiting.items[i]].lacks_partner = true;
    }
    for (struct op_call *call = model->calls.items; call < ARRAY_END(model->calls); call++) {
        if (call->is_request && call->state == CALL_INSIDE &&
            model->ranks[call->rank].lacks_partner && !map_find(&unanswered, call->key))
            call->state = CALL_FINISHED;
    }
    map_free(&unanswered);
}

void stuck_ops_free(struct hang_model *model)
{
    for (size_t i = 0; i < model->stuck.count; i++)
        free_stuck_op(&model->stuck.items[i]);
    free(model->stuck.items);
    memset(&model->stuck, 0, sizeof(model->stuck));
}

void stuck_ops_find(struct hang_model *model)
{
    struct stuck_search search = {.model = model};

    drop_overtaken(model);
    group_calls(&search);
    gather_lone_messages(&search);
    group_calls(&search);
    ARRAY_SORT(search.ops, compare_ops);
    list_stuck_ops(&search);

    release_answered_requests(model);
    list_stuck_ops(&search);
    for (int i = 0; i < MAX_RELEASES && nccl_launches_release(model); i++)
        list_stuck_ops(&search);
    /* A rank that seems free may be blocked in one of the operations that were not examined. */
    for (size_t i = 0; i < model->stuck.count; i++)
        doubt_if(&model->stuck.items[i], model->unexamined, DOUBT_UNEXAMINED);
    free(search.ops.items);
    map_free(&search.walks);
}
