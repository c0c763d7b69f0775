/* Of the ranks that are not blocked, the one furthest behind in recorded time goes next. That keeps
 * about as few transfers open at once as in the job, which bounds the number of slots. */
#include "analysis/replay/replay_order.h"

#include <stdlib.h>

#include "analysis/replay/queue_watch.h"

/* A rank passes at most this many points before the next rank is chosen. */
#define POINTS_IN_A_ROW 32

/* A rank's priority is the time of its next point, with this bit set while it waits for a
 * partner. */
#define BLOCKED (UINT64_C(1) << 63)
#define DONE UINT64_MAX

/* The head of a row, or one of its members. */
struct order_slot {
    union {
        struct {
            uint32_t count; /* members */
            uint32_t begun; /* the first `begun` members have all begun */
            uint32_t unended;
            uint32_t next_free; /* while it is free: the next free row of the same size */
        } row;
        struct {
            uint32_t rank;
            uint32_t first_waiter, next_waiter; /* a list of the slots that wait for this one */
            bool has_begun, is_waiter;
        } member;
    };
};

/* The last of a rank's collectives that was queued. */
struct queue_tail {
    size_t turn; /* 1 + that of its begin, or 0 */
    uint32_t operation;
    bool held_rank; /* it has just ended, and the rank had nothing left to compute */
};

struct replay_order {
    const struct step_model *model;
    struct paged_array *turns;
    ARRAY(struct order_slot) slots;
    uint32_t free_rows[33]; /* by size_class() */
    struct map rows;        /* the open transfers' rows, by their first operation */
    bool failed;

    /* By rank. */
    size_t *passed; /* points */
    struct queue_watch *queues;
    struct queue_tail *tails;
    uint64_t *priority; /* the lowest goes first */

    /* A tournament tree: each node holds whichever rank of its two children goes first. The root is
     * node 1, and rank r is node rank_count + r. */
    uint32_t *winners;
};

static void set_priority(struct replay_order *order, uint32_t rank, uint64_t value)
{
    uint64_t *priority = order->priority;
    uint32_t *winners = order->winners;
    size_t node = order->model->rank_count + rank;

    priority[rank] = value;
    for (winners[node] = rank; (node /= 2);) {
        uint32_t a = winners[2 * node], b = winners[2 * node + 1];

        bool a_wins = priority[a] < priority[b] || (priority[a] == priority[b] && a < b);

        winners[node] = a_wins ? a : b;
    }
}

/* Rows come in powers of two. Returns the exponent of the smallest that holds `count` members. */
static unsigned size_class(uint32_t count)
{
    return count > 1 ? 32 - (unsigned)__builtin_clz(count - 1) : 0;
}

/* Returns the head slot of a cleared row for `count` members, or 0 when out of memory. */
static uint32_t open_row(struct replay_order *order, uint32_t count)
{
    uint32_t *free_row = &order->free_rows[size_class(count)], row = *free_row;
    size_t size = ((size_t)1 << size_class(count)) + 1;

    if (row) {
        *free_row = order->slots.items[row].row.next_free;
    } else if (order->slots.count + size <= UINT32_MAX && ARRAY_RESERVE(order->slots, size)) {
        row = (uint32_t)order->slots.count;
        order->slots.count += size;
    } else {
        return 0;
    }
    memset(&order->slots.items[row], 0, (count + 1) * sizeof(struct order_slot));
    order->slots.items[row].row.count = order->slots.items[row].row.unended = count;
    return row;
}

/* Unblocks the ranks in a list of waiting slots. */
static void wake(struct replay_order *order, uint32_t waiter)
{
    for (; waiter; waiter = order->slots.items[waiter].member.next_waiter) {
        uint32_t rank = order->slots.items[waiter].member.rank;

        if (order->priority[rank] != DONE && order->priority[rank] & BLOCKED)
            set_priority(order, rank, order->priority[rank] & ~BLOCKED);
    }
}

/* Begins an operation, and wakes the ranks that waited for it. Returns false when out of memory. */
static bool begin(struct replay_order *order, const struct rank_point *point,
                  struct replay_turn *turn)
{
    struct map_slot *entry = map_insert(&order->rows, point->index - point->position);

    if (!entry || !(entry->number || (entry->number = open_row(order, point->members)))) {
        order->failed = true;
        return false;
    }
    struct order_slot *row = &order->slots.items[entry->number], *members = row + 1;

    turn->slot = (uint32_t)entry->number + 1 + point->position;
    members[point->position].member.rank = turn->rank;
    members[point->position].member.has_begun = true;
    for (; row->row.begun < row->row.count && members[row->row.begun].member.has_begun;
         turn->completed++)
        wake(order, members[row->row.begun++].member.first_waiter);
    return true;
}

/* Ends an operation, and frees the row after its last member. Returns false if the operation has to
 * wait for a partner, which it never does if `is_forced`. */
static bool end(struct replay_order *order, const struct rank_point *point, bool is_forced,
                struct replay_turn *turn)
{
    struct map_slot *entry = map_find(&order->rows, point->index - point->position);

    if (!entry)
        return true;
    uint32_t first = (uint32_t)entry->number, needs = point->members;
    struct order_slot *row = &order->slots.items[first], *own = row + 1 + point->position;

    turn->slot = first + 1 + point->position;
    if (row->row.begun < needs && !is_forced) {
        if (!own->member.is_waiter) {
            own->member.next_waiter = row[needs].member.first_waiter;
            row[needs].member.first_waiter = turn->slot;
        }
        own->member.is_waiter = true;
        return false;
    }
    turn->awaited = first + MIN(needs, row->row.begun);
    if (!--row->row.unended) {
        row->row.next_free = order->free_rows[size_class(row->row.count)];
        order->free_rows[size_class(row->row.count)] = first;
        map_remove(&order->rows, entry);
    }
    return true;
}

/* Whether the point ends a send from a GPU that was computing, or waiting for something else. */
static bool is_unawaited(const struct replay_order *order, uint32_t rank,
                         const struct rank_point *point)
{
    const struct step_model *model = order->model;

    if (model->stage_count < 2 || !model->ranks[rank].has_kernels || point->members > 2 ||
        (!point->hidden && order->queues[rank].open < 2))
        return false;
    struct graph_transfer transfer = model_transfer(model, model_op(model, point->index).transfer);

    return transfer.op == OP_SEND && transfer.src == rank;
}

/* The last collective of a queue that the rank waits for, such as the last gradient bucket, needs
 * all the compute before it. This takes back that it was only queued. */
static void follow_tail(struct replay_order *order, const struct rank_point *point,
                        const struct replay_turn *turn)
{
    struct queue_tail *tail = &order->tails[turn->rank];

    if (turn->kind == POINT_BEGIN && turn->hidden) {
        *tail = (struct queue_tail){order->turns->count + 1, .operation = point->index};
    } else if (tail->held_rank) {
        ((struct replay_turn *)paged_array_change(order->turns, tail->turn - 1))->hidden = false;
        *tail = (struct queue_tail){0};
    } else if (tail->turn && turn->kind == POINT_END && point->index == tail->operation) {
        tail->held_rank = !turn->hidden && !order->queues[turn->rank].open;
    }
}

/* Appends the turn of one point. Returns false if the rank cannot pass it yet. */
static bool pass(struct replay_order *order, uint32_t rank, const struct rank_point *point,
                 bool is_forced)
{
    struct replay_turn turn = {point->work_ns,
                               point->compute_ns,
                               .operation_kind = point->operation_kind,
                               .rank = rank,
                               .kind = point_is_end(point) ? POINT_END : point->kind,
                               .hidden = point->hidden};

    if (turn.kind == POINT_STEP_END)
        turn.is_steady =
            model_rank_step(order->model, &order->model->ranks[rank], point->index).is_steady;
    if ((turn.kind == POINT_BEGIN && !begin(order, point, &turn)) ||
        (turn.kind == POINT_END && !end(order, point, is_forced, &turn)))
        return false;
    turn.is_unawaited = turn.kind == POINT_END && is_unawaited(order, rank, point);
    turn.hidden |= queue_watch_pass(&order->queues[rank], order->model, point);
    follow_tail(order, point, &turn);
    PAGED_ARRAY_PUSH(order->turns, struct replay_turn, turn);
    return true;
}

/* Lets a rank pass up to `most_points`, and returns its new priority.
 *
 * Wrong clocks or a wrong match can make ranks wait for each other in a cycle. A blocked rank is
 * chosen only then, and passes its next point without waiting. */
static uint64_t run_rank(struct replay_order *order, uint32_t number, size_t most_points)
{
    const struct step_model *model = order->model;
    const struct rank_model *rank = &model->ranks[number];
    bool is_forced = order->priority[number] & BLOCKED;

    for (size_t *at = &order->passed[number]; *at < rank->points.count; ++*at) {
        struct rank_point point = queue_watch_point(model, rank, *at);

        if (!most_points-- || model->pager.failure)
            return (uint64_t)point.time_ns;
        if (!pass(order, number, &point, is_forced))
            return (uint64_t)point.time_ns | BLOCKED;
        is_forced = false;
    }
    return DONE;
}

static void run(struct replay_order *order)
{
    for (uint32_t rank = 0; rank < order->model->rank_count; rank++)
        set_priority(order, rank, run_rank(order, rank, 0));
    while (order->model->rank_count && !order->failed && !order->model->pager.failure) {
        uint32_t rank = order->winners[1];

        if (order->priority[rank] == DONE)
            return;
        set_priority(order, rank, run_rank(order, rank, POINTS_IN_A_ROW));
    }
}

bool replay_order_make(const struct step_model *model, struct paged_array *turns,
                       size_t *slot_count)
{
    struct replay_order order = {
        .model = model,
        .turns = turns,
        .passed = calloc(model->rank_count + 1, sizeof(*order.passed)),
        .queues = calloc(model->rank_count + 1, sizeof(*order.queues)),
        .tails = calloc(model->rank_count + 1, sizeof(*order.tails)),
        .priority = calloc(model->rank_count + 1, sizeof(*order.priority)),
        .winners = calloc(2 * model->rank_count + 2, sizeof(*order.winners)),
    };

    order.failed = !order.passed || !order.queues || !order.tails || !order.priority ||
                   !order.winners || !ARRAY_PUSH(order.slots, (struct order_slot){0});
    if (!order.failed)
        run(&order);
    *slot_count = order.slots.count;
    map_free(&order.rows);
    free(order.slots.items);
    free(order.passed);
    free(order.queues);
    free(order.tails);
    free(order.priority);
    free(order.winners);
    return !order.failed;
}
