/* Orders the points of all ranks so that each operation ends after the partners that it needs have
 * begun. No what-if change affects that order, so it is computed once, and each replay is a single
 * pass over it. */
#ifndef ANALYSIS_REPLAY_REPLAY_ORDER_H
#define ANALYSIS_REPLAY_REPLAY_ORDER_H

#include "analysis/steps/model.h"

/* One point of one rank, with what the replay needs to pass it.
 *
 * The replay keeps the start times of open transfers in an array of slots. Each open transfer has a
 * row: a head slot, and then one slot for each member. Rows are reused. Head slots and slot 0 never
 * get a time, so to wait for one is to wait for nobody. */
struct replay_turn {
    int64_t work_ns, compute_ns; /* as in struct rank_point */
    uint32_t slot;               /* of its operation */
    union {
        /* At a begin: the number of slots, from its own on, for which all members up to that slot
         * have now begun. */
        uint32_t completed;
        uint32_t awaited; /* at an end: the slot of the last member that it waits for */
    };
    uint32_t operation_kind; /* at an end */
    uint32_t rank : 25;
    uint32_t kind : 3;         /* enum point_kind, without POINT_INSTANT_END */
    uint32_t hidden : 1;       /* at a begin: it was queued, as in queue_watch.h */
    uint32_t is_steady : 1;    /* at a step's end: whether the step counts in the mean */
    uint32_t is_unawaited : 1; /* at an end: a send that the GPU's other work does not wait for */
    uint32_t is_starved : 1;   /* at an end: see starved_ends.h */
};

/* Appends a turn to `turns` for each of the model's points, and sets how many slots they use.
 * Returns false when out of memory. */
bool replay_order_make(const struct step_model *model, struct paged_array *turns,
                       size_t *slot_count);

#endif
