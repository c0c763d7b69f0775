#include "analysis/replay/queue_watch.h"

/* A queued collective begins within this time of the previous one's end. */
#define MAX_GAP_NS 50000

/* With less compute than this meanwhile, the queue changes too little to be worth looking up. */
#define MIN_OVERLAP_NS 500000

/* A wait counts if it is over a quarter of the transfer that follows it. */
#define WAIT_DIVISOR 4

struct rank_point queue_watch_unround(const struct step_model *model, const struct rank_model *rank,
                                      size_t index)
{
    struct rank_point point = model_point(model, rank, index);
    bool is_begin = point.kind == POINT_BEGIN;
    size_t beside = is_begin ? index + 1 : index - 1;
    struct rank_point other = model_point(model, rank, beside);

    if (other.kind != (is_begin ? POINT_END : POINT_BEGIN) || other.index == point.index)
        return point;
    other.time_ns = point.time_ns;
    other.work_ns = point.work_ns;
    other.compute_ns = point.compute_ns;
    return other;
}

/* Whether the point begins a collective in the group of the one that has just ended. */
static bool follows_at_once(struct queue_watch *watch, const struct step_model *model,
                            const struct rank_point *point)
{
    if (watch->overlap_ns < MIN_OVERLAP_NS || !watch->is_at_end ||
        point->members != watch->ended_needs || point->time_ns - watch->ended_ns > MAX_GAP_NS)
        return false;
    struct rank_op before = model_op(model, watch->ended);
    struct graph_transfer earlier = model_transfer(model, before.transfer);
    struct graph_transfer later = model_transfer(model, model_op(model, point->index).transfer);

    if (!is_collective(&earlier) || !is_collective(&later) || earlier.group != later.group)
        return false;
    watch->has_waited |= before.ready_ns - before.start_ns > before.transfer_ns / WAIT_DIVISOR;
    return true;
}

bool queue_watch_pass(struct queue_watch *watch, const struct step_model *model,
                      const struct rank_point *point)
{
    watch->overlap_ns += watch->open ? point->compute_ns : 0;
    bool follows = point->kind == POINT_BEGIN && follows_at_once(watch, model, point);

    if (point->kind == POINT_BEGIN && !watch->open++ && !follows) {
        watch->overlap_ns = 0;
        watch->has_waited = false;
    }
    watch->is_at_end = point_is_end(point);
    if (watch->is_at_end) {
        watch->open -= watch->open > 0;
        watch->ended = point->index;
        watch->ended_needs = point->members;
        watch->ended_ns = point->time_ns;
    }
    return follows && watch->has_waited;
}
