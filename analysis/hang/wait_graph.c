/* A knot that misses a rank which nothing holds is a first cause. Those that wait for it, however
 * indirectly, are found by a search backwards, and what is left can only lead into cycles. */
#include <stdlib.h>

#include "analysis/hang/model.h"

struct edge {
    int holder, waiter; /* knots */
};

struct following {
    struct hang_model *model;
    struct knot *knots;
    ARRAY(struct edge) edges; /* by holder */
    ARRAY(int) queue;
};

/* The other knot that keeps a missing rank from this one, or NONE. Only its GPU's work can keep it
 * from starting what it has enqueued. */
static int holder_of(const struct hang_model *model, const struct knot *knot, int rank,
                     bool has_called)
{
    const struct rank_state *state = &model->ranks[rank];
    int holder = knot->call->is_nccl && (has_called || state->gpu_knot != NONE) ? state->gpu_knot
                                                                                : state->knot;

    if (state->presence != PRESENT || holder == NONE)
        return NONE;
    return has_called && &model->knots.items[holder] == knot ? NONE : holder;
}

static void blame(struct hang_model *model, struct knot *knot, int rank, enum cause cause)
{
    enum presence presence = model->ranks[rank].presence;

    if (presence != PRESENT)
        cause = presence == DEAD ? CAUSE_DEAD_PROCESS : CAUSE_SILENT_NODE;
    if (cause < knot->cause) {
        knot->cause = cause;
        knot->culprits.count = 0;
    }
    if (cause == knot->cause)
        HANG_PUSH(model, knot->culprits, rank);
}

static void follow_missing(struct following *following, int number, bool has_called)
{
    struct hang_model *model = following->model;
    struct knot *knot = &following->knots[number];
    const struct rank_list *ranks = has_called ? &knot->unstarted : &knot->absent;

    for (size_t i = 0; i < ranks->count; i++) {
        int holder = holder_of(model, knot, ranks->items[i], has_called);

        if (holder == NONE) {
            blame(model, knot, ranks->items[i],
                  has_called ? CAUSE_NOT_STARTED : CAUSE_NEVER_CALLED);
        } else {
            knot->next = knot->next == NONE ? holder : knot->next;
            HANG_PUSH(model, following->edges, (struct edge){holder, number});
        }
    }
}

static void blame_waiters(struct hang_model *model, struct knot *knot)
{
    for (size_t i = 0; i < knot->waiting.count; i++)
        HANG_PUSH(model, knot->culprits, knot->waiting.items[i]);
}

static void find_own_cause(struct following *following, int number)
{
    struct hang_model *model = following->model;
    struct knot *knot = &following->knots[number];
    bool is_wildcard = knot->call->kind == CALL_MESSAGE && !knot->call->is_paired;

    knot->cause = knot->odd ? CAUSE_MISMATCH : CAUSE_WAITS_ELSEWHERE;
    follow_missing(following, number, false);
    follow_missing(following, number, true);
    /* Who vanished from an operation that lacked others anyway is not why it is stuck. */
    for (size_t i = 0; i < knot->vanished.count && !knot->absent.count; i++)
        blame(model, knot, knot->vanished.items[i], CAUSE_STALLED);
    /* NCCL does not say whom a rank is connecting to. */
    knot_doubt_if(knot,
                  knot->call->is_connecting && knot->call->kind == CALL_CREATION &&
                      knot->culprits.count > 1,
                  DOUBT_UNKNOWN_PEER);
    if (knot->cause != CAUSE_WAITS_ELSEWHERE || knot->next != NONE)
        return;
    if (knot->unknown_members) {
        knot->cause = CAUSE_NEVER_CALLED;
        knot_doubt_if(knot, true, DOUBT_UNKNOWN_MEMBERS);
    } else if (is_wildcard) {
        knot->cause = CAUSE_CYCLE;
        knot->next = number;
        blame_waiters(model, knot);
    } else {
        knot->cause = CAUSE_STALLED;
        if (knot->call->kind == CALL_WAIT || knot->call->kind == CALL_OTHER)
            blame_waiters(model, knot);
    }
}

static int compare_holders(const void *a, const void *b)
{
    return COMPARE(((const struct edge *)a)->holder, ((const struct edge *)b)->holder);
}

static int compare_edges(const void *a, const void *b)
{
    int order = compare_holders(a, b);
    return order ? order
                 : COMPARE(((const struct edge *)a)->waiter, ((const struct edge *)b)->waiter);
}

static void settle(struct following *following, int knot, int first_cause)
{
    following->knots[knot].first_cause = first_cause;
    HANG_PUSH(following->model, following->queue, knot);
}

static void spread(struct following *following)
{
    const struct edge *edges = following->edges.items;

    for (size_t done = 0; done < following->queue.count; done++) {
        int holder = following->queue.items[done];
        size_t at = array_count_up_to(edges, following->edges.count, sizeof(*edges),
                                      &(struct edge){holder - 1, 0}, compare_holders);

        for (; at < following->edges.count && edges[at].holder == holder; at++) {
            if (following->knots[edges[at].waiter].first_cause == NONE)
                settle(following, edges[at].waiter, following->knots[holder].first_cause);
        }
    }
    following->queue.count = 0;
}

static bool is_for_all(const struct call *call)
{
    return call->kind == CALL_COLLECTIVE || call->kind == CALL_CREATION;
}

/* Two operations that wait for each other, where the program meant them to be one. */
static bool were_meant_to_meet(const struct call *a, const struct call *b)
{
    if (is_for_all(a) && is_for_all(b))
        return a->group == b->group && a->key != b->key;
    return a->kind == CALL_MESSAGE && b->kind == CALL_MESSAGE && call_sends(a) != call_sends(b) &&
           a->is_nccl == b->is_nccl && !a->is_paired && !b->is_paired;
}

/* The operation that most ranks are in speaks for both. */
static int name_mismatch(struct following *following, int one, int other)
{
    struct knot *knots = following->knots;
    bool is_larger = knots[one].waiting.count >= knots[other].waiting.count;
    struct knot *usual = &knots[is_larger ? one : other], *odd = &knots[is_larger ? other : one];

    usual->cause = odd->cause = CAUSE_MISMATCH;
    usual->odd = odd->call;
    odd->odd = usual->call;
    for (size_t i = 0; i < odd->waiting.count; i++)
        HANG_PUSH(following->model, usual->culprits, odd->waiting.items[i]);
    if (usual->waiting.count == odd->waiting.count)
        blame_waiters(following->model, usual);
    return (int)(usual - knots);
}

static void blame_held(struct hang_model *model, struct knot *head, const struct knot *knot,
                       bool has_called)
{
    const struct rank_list *ranks = has_called ? &knot->unstarted : &knot->absent;

    for (size_t i = 0; i < ranks->count; i++) {
        if (holder_of(model, knot, ranks->items[i], has_called) == knot->next)
            HANG_PUSH(model, head->culprits, ranks->items[i]);
    }
}

static int name_cycle(struct following *following, int head)
{
    struct knot *knots = following->knots;

    for (int at = head; knots[at].cause != CAUSE_CYCLE; at = knots[at].next) {
        knots[at].cause = CAUSE_CYCLE;
        knots[head].doubts |= knots[at].doubts;
        blame_held(following->model, &knots[head], &knots[at], false);
        blame_held(following->model, &knots[head], &knots[at], true);
    }
    return head;
}

/* Every knot on the way from `start` has a next one, or it would have its cause by now. */
static void find_cycle(struct following *following, int start)
{
    const struct knot *knots = following->knots;
    int slow = knots[start].next, fast = knots[slow].next, head;

    while (slow != fast) {
        slow = knots[slow].next;
        fast = knots[knots[fast].next].next;
    }
    for (head = slow, fast = knots[slow].next; fast != slow; fast = knots[fast].next)
        head = MIN(head, fast);
    int other = knots[head].next;

    head = knots[other].next == head && were_meant_to_meet(knots[head].call, knots[other].call)
               ? name_mismatch(following, head, other)
               : name_cycle(following, head);
    settle(following, head, head);
    spread(following);
}

void causes_find(struct hang_model *model)
{
    struct following following = {model, .knots = model->knots.items};
    int count = (int)model->knots.count;

    for (int i = 0; i < count; i++) {
        find_own_cause(&following, i);
        if (following.knots[i].cause != CAUSE_WAITS_ELSEWHERE)
            settle(&following, i, i);
    }
    ARRAY_SORT(following.edges, compare_edges);
    spread(&following);
    for (int i = 0; i < count && !model->trace->failed; i++) {
        if (following.knots[i].first_cause == NONE)
            find_cycle(&following, i);
    }
    for (int i = 0; i < count; i++)
        rank_list_tidy(&following.knots[i].culprits);
    free(following.edges.items);
    free(following.queue.items);
}
