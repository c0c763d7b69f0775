/* The rank that is furthest behind in the recorded time goes next, so that no more joints are under
 * way at once than were in the job. */
#include "analysis/diagnose/replay_order.h"

#include <stdlib.h>

/* A rank passes at most so many points before the next is chosen. */
#define POINTS_IN_A_ROW 32

/* In a rank's urgency, above the time of its next point. */
#define BLOCKED (UINT64_C(1) << 63)
#define DONE UINT64_MAX

struct seat {
    union {
        struct {
            uint32_t count, begun; /* the latter without gaps, from the first member on */
            uint32_t unended;
            uint32_t next_free; /* a row of the same size */
        } row;
        struct {
            uint32_t rank;
            uint32_t first_waiter, next_waiter; /* seats */
            bool has_begun, is_waiter;
        } member;
    };
};

struct scheduler {
    const struct model *model;
    struct paged_array *turns;
    ARRAY(struct seat) seats;
    uint32_t free_rows[33]; /* by size_class() */
    struct map rows;        /* by the joint's first operation */
    bool failed;

    /* By rank. */
    size_t *passed;
    uint64_t *urgency; /* the lowest goes first */

    /* A tournament: each node has the more urgent rank of its two children. The root is node 1, and
     * rank r is node rank_count + r. */
    uint32_t *winners;
};

static void set_urgency(struct scheduler *scheduler, uint32_t rank, uint64_t value)
{
    uint64_t *urgency = scheduler->urgency;
    uint32_t *winners = scheduler->winners;
    size_t node = scheduler->model->rank_count + rank;

    urgency[rank] = value;
    for (winners[node] = rank; (node /= 2);) {
        uint32_t a = winners[2 * node], b = winners[2 * node + 1];

        winners[node] = (urgency[a] != urgency[b] ? urgency[a] < urgency[b] : a < b) ? a : b;
    }
}

/* A row has room for two to this power of members. */
static unsigned size_class(uint32_t count)
{
    return count > 1 ? 32 - (unsigned)__builtin_clz(count - 1) : 0;
}

/* 0 when out of memory. */
static uint32_t open_row(struct scheduler *scheduler, uint32_t count)
{
    uint32_t *free_row = &scheduler->free_rows[size_class(count)], row = *free_row;
    size_t size = ((size_t)1 << size_class(count)) + 1;

    if (row) {
        *free_row = scheduler->seats.items[row].row.next_free;
    } else if (scheduler->seats.count + size <= UINT32_MAX &&
               ARRAY_RESERVE(scheduler->seats, size)) {
        row = (uint32_t)scheduler->seats.count;
        scheduler->seats.count += size;
    } else {
        return 0;
    }
    memset(&scheduler->seats.items[row], 0, (count + 1) * sizeof(struct seat));
    scheduler->seats.items[row].row.count = scheduler->seats.items[row].row.unended = count;
    return row;
}

static void wake(struct scheduler *scheduler, uint32_t waiter)
{
    for (; waiter; waiter = scheduler->seats.items[waiter].member.next_waiter) {
        uint32_t rank = scheduler->seats.items[waiter].member.rank;

        if (scheduler->urgency[rank] != DONE && scheduler->urgency[rank] & BLOCKED)
            set_urgency(scheduler, rank, scheduler->urgency[rank] & ~BLOCKED);
    }
}

static bool begin(struct scheduler *scheduler, const struct point *point, struct turn *turn)
{
    struct map_slot *slot = map_insert(&scheduler->rows, point->index - point->place);

    if (!slot || !(slot->number || (slot->number = open_row(scheduler, point->members)))) {
        scheduler->failed = true;
        return false;
    }
    struct seat *row = &scheduler->seats.items[slot->number], *members = row + 1;

    turn->seat = (uint32_t)slot->number + 1 + point->place;
    members[point->place].member.rank = turn->rank;
    members[point->place].member.has_begun = true;
    for (; row->row.begun < row->row.count && members[row->row.begun].member.has_begun;
         turn->completed++)
        wake(scheduler, members[row->row.begun++].member.first_waiter);
    return true;
}

/* False if it has to wait. */
static bool end(struct scheduler *scheduler, const struct point *point, bool is_forced,
                struct turn *turn)
{
    struct map_slot *slot = map_find(&scheduler->rows, point->index - point->place);

    if (!slot)
        return true;
    uint32_t first = (uint32_t)slot->number, needs = point->members;
    struct seat *row = &scheduler->seats.items[first], *own = row + 1 + point->place;

    turn->seat = first + 1 + point->place;
    if (row->row.begun < needs && !is_forced) {
        if (!own->member.is_waiter) {
            own->member.next_waiter = row[needs].member.first_waiter;
            row[needs].member.first_waiter = turn->seat;
        }
        own->member.is_waiter = true;
        return false;
    }
    turn->awaited = first + MIN(needs, row->row.begun);
    if (!--row->row.unended) {
        row->row.next_free = scheduler->free_rows[size_class(row->row.count)];
        scheduler->free_rows[size_class(row->row.count)] = first;
        map_remove(&scheduler->rows, slot);
    }
    return true;
}

static bool pass(struct scheduler *scheduler, uint32_t rank, const struct point *point,
                 bool is_forced)
{
    struct turn turn = {point->work_ns,
                        point->compute_ns,
                        .operation_kind = point->operation_kind,
                        .rank = rank,
                        .kind = point_is_end(point) ? POINT_END : point->kind,
                        .hidden = point->hidden,
                        .is_steady = point->index >= scheduler->model->ranks[rank].first_steady};

    if ((turn.kind == POINT_BEGIN && !begin(scheduler, point, &turn)) ||
        (turn.kind == POINT_END && !end(scheduler, point, is_forced, &turn)))
        return false;
    PAGED_ARRAY_PUSH(scheduler->turns, struct turn, turn);
    return true;
}

/* Wrong clocks or a wrong match can make ranks wait for each other in a circle. A blocked rank is
 * chosen only then, and goes on without waiting. Returns its new urgency. */
static uint64_t run_rank(struct scheduler *scheduler, uint32_t number, size_t most_points)
{
    const struct model *model = scheduler->model;
    const struct rank_model *rank = &model->ranks[number];
    bool is_forced = scheduler->urgency[number] & BLOCKED;

    for (size_t *at = &scheduler->passed[number]; *at < rank->points.count; ++*at) {
        struct point point = model_point(model, rank, *at);

        if (!most_points-- || model->pager.failure)
            return (uint64_t)point.time_ns;
        if (!pass(scheduler, number, &point, is_forced))
            return (uint64_t)point.time_ns | BLOCKED;
        is_forced = false;
    }
    return DONE;
}

static void run(struct scheduler *scheduler)
{
    for (uint32_t rank = 0; rank < scheduler->model->rank_count; rank++)
        set_urgency(scheduler, rank, run_rank(scheduler, rank, 0));
    while (scheduler->model->rank_count && !scheduler->failed && !scheduler->model->pager.failure) {
        uint32_t rank = scheduler->winners[1];

        if (scheduler->urgency[rank] == DONE)
            return;
        set_urgency(scheduler, rank, run_rank(scheduler, rank, POINTS_IN_A_ROW));
    }
}

bool replay_order_make(const struct model *model, struct paged_array *turns, size_t *seat_count)
{
    struct scheduler scheduler = {
        .model = model,
        .turns = turns,
        .passed = calloc(model->rank_count + 1, sizeof(*scheduler.passed)),
        .urgency = calloc(model->rank_count + 1, sizeof(*scheduler.urgency)),
        .winners = calloc(2 * model->rank_count + 2, sizeof(*scheduler.winners)),
    };

    scheduler.failed = !scheduler.passed || !scheduler.urgency || !scheduler.winners ||
                       !ARRAY_PUSH(scheduler.seats, (struct seat){0});
    if (!scheduler.failed)
        run(&scheduler);
    *seat_count = scheduler.seats.count;
    map_free(&scheduler.rows);
    free(scheduler.seats.items);
    free(scheduler.passed);
    free(scheduler.urgency);
    free(scheduler.winners);
    return !scheduler.failed;
}
