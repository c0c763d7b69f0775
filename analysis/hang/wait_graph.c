/* Finds the root cause of each stuck operation. An operation waits for another if it is missing a
 * rank that is blocked in the other.
 *
 * A stuck operation is a root cause if it waits for a rank that is not itself blocked, if its calls
 * do not match, or if it waits for no other operation. A breadth-first search backward along the
 * waits then gives the other operations their root cause. Any that it does not reach must lead into
 * a cycle, which is a deadlock or a mismatch. */
#include <assert.h>
#include <stdlib.h>

#include "analysis/hang/model.h"

struct wait_edge {
    int blocker, waiter; /* indices of stuck operations */
};

struct wait_graph {
    struct hang_model *model;
    struct stuck_op *ops;
    ARRAY(struct wait_edge) edges; /* sorted by blocker */
    ARRAY(int) queue; /* the operations whose root cause has yet to be passed on to their waiters */
};

/* Returns the stuck operation that keeps a missing rank from this one, or NONE. Once a rank has
 * enqueued an NCCL operation, only other work on its GPU can keep it from starting. */
static int blocker_of(const struct hang_model *model, const struct stuck_op *stuck, int rank,
                      bool has_called)
{
    const struct hang_rank *state = &model->ranks[rank];
    bool by_gpu = stuck->call->is_nccl && (has_called || state->gpu_stuck_in != NONE);
    int blocker = by_gpu ? state->gpu_stuck_in : state->stuck_in;

    if (state->presence != PRESENT || blocker == NONE)
        return NONE;
    return has_called && &model->stuck.items[blocker] == stuck ? NONE : blocker;
}

/* Blames a missing rank for `cause`, or for being dead or silent. Only the ranks with the
 * operation's most specific cause remain its culprits. */
static void blame(struct hang_model *model, struct stuck_op *stuck, int rank, enum hang_cause cause)
{
    enum rank_presence presence = model->ranks[rank].presence;

    if (presence != PRESENT)
        cause = presence == DEAD ? CAUSE_DEAD_PROCESS : CAUSE_SILENT_NODE;
    if (cause < stuck->cause) {
        stuck->cause = cause;
        stuck->culprits.count = 0;
    }
    if (cause == stuck->cause)
        HANG_PUSH(model, stuck->culprits, rank);
}

/* Adds an edge for each missing rank that is blocked elsewhere, and blames the others. `has_called`
 * chooses the unstarted ranks instead of the absent ones. */
static void follow_missing(struct wait_graph *graph, int number, bool has_called)
{
    struct hang_model *model = graph->model;
    struct stuck_op *stuck = &graph->ops[number];
    const struct rank_list *ranks = has_called ? &stuck->unstarted : &stuck->absent;

    for (size_t i = 0; i < ranks->count; i++) {
        int blocker = blocker_of(model, stuck, ranks->items[i], has_called);

        if (blocker == NONE) {
            blame(model, stuck, ranks->items[i],
                  has_called ? CAUSE_NOT_STARTED : CAUSE_NEVER_CALLED);
        } else {
            stuck->next = stuck->next == NONE ? blocker : stuck->next;
            HANG_PUSH(model, graph->edges, (struct wait_edge){blocker, number});
        }
    }
}

/* Gives an operation its cause if that lies in the operation itself. Otherwise it is left with
 * CAUSE_WAITS_ELSEWHERE, and `next` is set. */
static void find_own_cause(struct wait_graph *graph, int number)
{
    struct hang_model *model = graph->model;
    struct stuck_op *stuck = &graph->ops[number];
    bool is_wildcard = stuck->call->kind == CALL_MESSAGE && !stuck->call->is_paired;

    stuck->cause = stuck->odd ? CAUSE_MISMATCH : CAUSE_WAITS_ELSEWHERE;
    follow_missing(graph, number, false);
    follow_missing(graph, number, true);
    /* A rank that vanished after calling is not the cause if others never called at all. */
    for (size_t i = 0; i < stuck->vanished.count && !stuck->absent.count; i++)
        blame(model, stuck, stuck->vanished.items[i], CAUSE_STALLED);
    /* NCCL does not report which ranks a rank is connecting to. */
    doubt_if(stuck,
             stuck->call->is_connecting && stuck->call->kind == CALL_CREATION &&
                 stuck->culprits.count > 1,
             DOUBT_UNKNOWN_PEER);
    if (stuck->cause != CAUSE_WAITS_ELSEWHERE || stuck->next != NONE)
        return;
    if (stuck->unknown_members) {
        stuck->cause = CAUSE_NEVER_CALLED;
        doubt_if(stuck, true, DOUBT_UNKNOWN_MEMBERS);
    } else if (is_wildcard) {
        stuck->cause = CAUSE_CYCLE;
        stuck->next = number;
        hang_add_ranks(model, &stuck->culprits, &stuck->waiting);
    } else {
        stuck->cause = CAUSE_STALLED;
        if (call_names_no_peer(stuck->call))
            hang_add_ranks(model, &stuck->culprits, &stuck->waiting);
    }
}

static int compare_edges(const void *left, const void *right)
{
    const struct wait_edge *a = left, *b = right;
    return a->blocker != b->blocker ? COMPARE(a->blocker, b->blocker)
                                    : COMPARE(a->waiter, b->waiter);
}

static void set_root_cause(struct wait_graph *graph, int stuck, int root_cause)
{
    graph->ops[stuck].root_cause = root_cause;
    HANG_PUSH(graph->model, graph->queue, stuck);
}

/* Passes the root causes in the queue on to all operations that wait for them, directly or not. */
static void spread(struct wait_graph *graph)
{
    const struct wait_edge *edges = graph->edges.items;

    for (size_t done = 0; done < graph->queue.count; done++) {
        int blocker = graph->queue.items[done];
        size_t at = array_count_up_to(edges, graph->edges.count, sizeof(*edges),
                                      &(struct wait_edge){blocker, NONE}, compare_edges);

        for (; at < graph->edges.count && edges[at].blocker == blocker; at++) {
            if (graph->ops[edges[at].waiter].root_cause == NONE)
                set_root_cause(graph, edges[at].waiter, graph->ops[blocker].root_cause);
        }
    }
    graph->queue.count = 0;
}

/* Whether two operations that wait for each other were probably meant to be the same one: different
 * collectives on one communicator, or a send and a receive that do not match. */
static bool were_meant_to_meet(const struct op_call *a, const struct op_call *b)
{
    if (call_is_for_all(a) && call_is_for_all(b))
        return a->group == b->group && a->key != b->key;
    return a->kind == CALL_MESSAGE && b->kind == CALL_MESSAGE && call_sends(a) != call_sends(b) &&
           a->is_nccl == b->is_nccl && !a->is_paired && !b->is_paired;
}

/* Marks two such operations as a mismatch, and returns the one with more ranks as the root cause.
 * The other's ranks are the culprits, or all of them if the two are equally many. */
static int name_mismatch(struct wait_graph *graph, int one, int other)
{
    struct stuck_op *ops = graph->ops;
    struct stuck_op *usual = &ops[one], *odd = &ops[other];

    if (usual->waiting.count < odd->waiting.count) {
        usual = &ops[other];
        odd = &ops[one];
    }

    usual->cause = odd->cause = CAUSE_MISMATCH;
    usual->odd = odd->call;
    odd->odd = usual->call;
    hang_add_ranks(graph->model, &usual->culprits, &odd->waiting);
    if (usual->waiting.count == odd->waiting.count)
        hang_add_ranks(graph->model, &usual->culprits, &usual->waiting);
    return (int)(usual - ops);
}

/* Adds to `head`'s culprits the missing ranks of `stuck` that are blocked in the cycle's next
 * operation. */
static void blame_blocked(struct hang_model *model, struct stuck_op *head,
                          const struct stuck_op *stuck, bool has_called)
{
    const struct rank_list *ranks = has_called ? &stuck->unstarted : &stuck->absent;

    for (size_t i = 0; i < ranks->count; i++) {
        if (blocker_of(model, stuck, ranks->items[i], has_called) == stuck->next)
            HANG_PUSH(model, head->culprits, ranks->items[i]);
    }
}

/* Marks the cycle through `head` as a deadlock, and gathers its ranks and doubts in `head`. */
static void name_cycle(struct wait_graph *graph, int head)
{
    struct stuck_op *ops = graph->ops;

    for (int at = head; ops[at].cause != CAUSE_CYCLE; at = ops[at].next) {
        ops[at].cause = CAUSE_CYCLE;
        ops[head].doubts |= ops[at].doubts;
        blame_blocked(graph->model, &ops[head], &ops[at], false);
        blame_blocked(graph->model, &ops[head], &ops[at], true);
    }
}

/* Follows `next` from `start` into a cycle, by Floyd's method, and makes the cycle's first
 * operation in the list a root cause. Every operation on the way has a `next`, or it would have a
 * root cause already. */
static void find_cycle(struct wait_graph *graph, int start)
{
    const struct stuck_op *ops = graph->ops;
    assert(ops[start].next != NONE);
    int slow = ops[start].next, fast = ops[slow].next, head;

    while (slow != fast) {
        slow = ops[slow].next;
        fast = ops[ops[fast].next].next;
    }
    for (head = slow, fast = ops[slow].next; fast != slow; fast = ops[fast].next)
        head = MIN(head, fast);
    int other = ops[head].next;

    if (ops[other].next == head && were_meant_to_meet(ops[head].call, ops[other].call))
        head = name_mismatch(graph, head, other);
    else
        name_cycle(graph, head);
    set_root_cause(graph, head, head);
    spread(graph);
}

void wait_graph_find_causes(struct hang_model *model)
{
    struct wait_graph graph = {model, .ops = model->stuck.items};
    int count = (int)model->stuck.count;

    for (int i = 0; i < count; i++) {
        find_own_cause(&graph, i);
        if (graph.ops[i].cause != CAUSE_WAITS_ELSEWHERE)
            set_root_cause(&graph, i, i);
    }
    ARRAY_SORT(graph.edges, compare_edges);
    spread(&graph);
    for (int i = 0; i < count && !model->trace->failed; i++) {
        if (graph.ops[i].root_cause == NONE)
            find_cycle(&graph, i);
    }
    for (int i = 0; i < count; i++)
        rank_list_sort_unique(&graph.ops[i].culprits);
    free(graph.edges.items);
    free(graph.queue.items);
}
