/* An order in which all ranks can pass their points, with each operation's end after the beginnings
 * that it needs. No change to the job alters it, so each replay is one pass over its turns. */
#ifndef ANALYSIS_DIAGNOSE_REPLAY_ORDER_H
#define ANALYSIS_DIAGNOSE_REPLAY_ORDER_H

#include "analysis/steps/model.h"

/* A joint that is under way has a row of seats: one that stands for nobody, and then one for each
 * member. Seat 0 stands for nobody too. */
struct turn {
    int64_t work_ns, compute_ns; /* as its point has them */
    uint32_t seat;               /* of its operation */
    union {
        uint32_t completed; /* at a beginning: for so many seats from its own on, all members up to
                               that one have now begun */
        uint32_t awaited;   /* at an end: the seat of the last member that it waits for */
    };
    uint32_t operation_kind; /* at an end */
    uint32_t rank : 27;
    uint32_t kind : 3; /* enum point_kind, without POINT_INSTANT_END */
    uint32_t hidden : 1;
    uint32_t is_steady : 1; /* of a step */
};

/* Appends the turns, and tells how many seats they use. False when out of memory. */
bool replay_order_make(const struct model *model, struct paged_array *turns, size_t *seat_count);

#endif
