/* The ranks that hold others up, and why. */
#ifndef ANALYSIS_DIAGNOSE_STRAGGLERS_H
#define ANALYSIS_DIAGNOSE_STRAGGLERS_H

#include "analysis/diagnose/replay.h"
#include "analysis/report/rank_sums.h"

#define CAUSE_TABLE(X)        \
    X(KERNELS, "kernels")     \
    X(THROTTLED, "throttled") \
    X(INPUT, "input")         \
    X(RANGE, "range")         \
    X(HOST, "host")           \
    X(WAITING, "waiting")     \
    X(TRANSFERS, "transfers") \
    X(TRIMMED, "trimmed")

enum cause {
#define X(id, name) CAUSE_##id,
    CAUSE_TABLE(X)
#undef X
};

struct straggler {
    uint32_t rank;
    bool in_group; /* or else it holds others up through messages, or together with another */
    uint64_t group;
    int64_t last, of, cost_ns, span_ns;
    int64_t start_ns; /* of the worst case */
    bool moving;
    enum cause cause;
    uint32_t detail;     /* a name */
    int64_t first_cause; /* a rank, or UNKNOWN */
};

/* All zeroes is empty. */
struct stragglers {
    ARRAY(struct straggler) list; /* worst first */

    /* Delays that stand out, but not always on the same rank, in the group where they cost most. */
    struct straggler moving;
    int64_t moving_ranks;

    struct rank_sums ranges; /* by name: the time within ranges and operations of that name */
};

/* These return false when out of memory. */
bool stragglers_add_range(struct stragglers *stragglers, const struct trace *trace,
                          const struct event *event);
bool stragglers_find(struct stragglers *stragglers, struct model *model, struct replay *replay);

void stragglers_free(struct stragglers *stragglers);

const char *cause_name(enum cause cause);

/* Sets the cause, the detail and the first cause of a late rank. `arrival` is the operation for
 * which it was latest, or -1. False if it does no more than its peers and was only its turn. */
bool cause_find(const struct stragglers *stragglers, struct model *model, int64_t arrival,
                struct straggler *straggler);

/* How much longer than its peers a rank works in a step, or 0. */
static inline int64_t excess_work_ns(const struct rank_model *rank)
{
    return rank->usual_work_ns == UNKNOWN ? 0
                                          : MAX(rank->parts[PART_WORK] - rank->usual_work_ns, 0);
}

#endif
