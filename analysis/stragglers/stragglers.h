/* Finds stragglers, the ranks that hold the others up, and the cause of each. A rank is compared
 * only with its peers, as steps/model.h defines them. Not thread-safe. */
#ifndef ANALYSIS_STRAGGLERS_STRAGGLERS_H
#define ANALYSIS_STRAGGLERS_STRAGGLERS_H

#include "analysis/replay/replay.h"
#include "analysis/stragglers/range_totals.h"

/* Why a straggler is late, with the value of `cause` in the JSON: its kernels are slow, perhaps
 * because its GPU is throttled; it waits for input data; it spends longer in some range; it works
 * longer on something that no range shows; it waits for another straggler; its transfers are slow;
 * or the steps that would tell were trimmed. */
#define CAUSE_TABLE(X)        \
    X(KERNELS, "kernels")     \
    X(THROTTLED, "throttled") \
    X(INPUT, "input")         \
    X(RANGE, "range")         \
    X(HOST, "host")           \
    X(WAITING, "waiting")     \
    X(TRANSFERS, "transfers") \
    X(TRIMMED, "trimmed")

enum straggler_cause {
#define X(id, name) CAUSE_##id,
    CAUSE_TABLE(X)
#undef X
};

struct straggler {
    uint32_t rank;
    bool in_group; /* found by its arrivals at collectives; otherwise by its work */
    uint64_t group;
    int64_t last, of;         /* it arrived last at `last` of the group's `of` collectives */
    int64_t cost_ns, span_ns; /* it held the others up for cost_ns out of span_ns */
    int64_t start_ns;         /* of its worst delay */
    bool moving;              /* it is late only now and then, and so are other ranks */
    enum straggler_cause cause;
    uint32_t detail;    /* a clause about the cause, as a name in the trace */
    int64_t root_cause; /* the rank to fix, which may be this one; or UNKNOWN */
};

/* All zeroes is empty. Release it with free(list.items) and range_totals_free(). */
struct stragglers {
    ARRAY(struct straggler) list; /* worst first */

    /* The sum of long delays that fall on different ranks, for the group in which they cost most.
     * Its cost_ns is 0 if there is no such group. */
    struct straggler moving;
    int64_t moving_ranks;

    struct range_totals ranges; /* the caller completes these before stragglers_find() */
};

/* Fills in the list from a complete model. Returns false when out of memory. */
bool stragglers_find(struct stragglers *stragglers, struct step_model *model,
                     struct replay *replay);

/* For stragglers.c: sets a late rank's cause, detail and root_cause. `arrival` is the operation for
 * which it was latest, or -1. Returns false if nothing explains the delay, so that the rank only
 * happened to be last. */
bool straggler_find_cause(const struct stragglers *stragglers, struct step_model *model,
                          int64_t arrival, struct straggler *straggler);

/* For stragglers.c: returns the name of the range that explains a delay of `cost_ns` in the steps
 * before the detailed ones, or 0. */
uint32_t straggler_find_trimmed_range(const struct stragglers *stragglers,
                                      const struct step_model *model, size_t rank, int64_t cost_ns);

/* Returns how much longer a rank works in a step than its median peer, or 0. */
static inline int64_t excess_work_ns(const struct rank_model *rank)
{
    return rank->usual_work_ns == UNKNOWN ? 0
                                          : MAX(rank->parts[PART_WORK] - rank->usual_work_ns, 0);
}

#endif
