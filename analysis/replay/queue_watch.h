/* Finds the collectives that begin late only because the one before them waited for a partner.
 *
 * Collectives that overlap compute, such as those of gradient buckets, run one after another on
 * their stream. While the first waits for a late rank, the others queue up and the compute goes on.
 * The trace then shows them after that compute, although they did not need it. */
#ifndef ANALYSIS_REPLAY_QUEUE_WATCH_H
#define ANALYSIS_REPLAY_QUEUE_WATCH_H

#include <stdlib.h>

#include "analysis/steps/model.h"

/* Follows one rank's points. All zeroes is the start. */
struct queue_watch {
    size_t open;        /* operations */
    int64_t overlap_ns; /* the rank's compute since the first of them began */
    bool has_waited;    /* and one of them has waited for a partner */
    bool is_at_end;     /* the last point ended an operation */
    uint32_t ended;     /* that operation */
    uint32_t ended_needs;
    int64_t ended_ns;
};

/* Some profilers round their times to this. */
#define QUEUE_ROUNDING_NS 1000

/* The slow path of queue_watch_point(), for a point whose neighbour is that close. */
struct rank_point queue_watch_unround(const struct step_model *model, const struct rank_model *rank,
                                      size_t index);

/* Like model_point(). Rounded times can make a kernel seem to begin just before the previous one
 * ends, so this swaps such a begin and end, and does not take such an end for hidden. */
__attribute__((always_inline)) static inline struct rank_point
queue_watch_point(const struct step_model *model, const struct rank_model *rank, size_t index)
{
    struct rank_point point = model_point(model, rank, index);
    size_t beside = point.kind == POINT_BEGIN ? index + 1 : index - 1;

    if (!rank->has_kernels || (point.kind != POINT_BEGIN && point.kind != POINT_END) ||
        beside >= rank->points.count)
        return point;
    if (llabs(model_point(model, rank, beside).time_ns - point.time_ns) <= QUEUE_ROUNDING_NS)
        return queue_watch_unround(model, rank, index);
    if (point.kind == POINT_END && point.compute_ns <= QUEUE_ROUNDING_NS)
        point.hidden = false;
    return point;
}

/* Passes the next point, and returns whether it begins such a collective. */
bool queue_watch_pass(struct queue_watch *watch, const struct step_model *model,
                      const struct rank_point *point);

#endif
