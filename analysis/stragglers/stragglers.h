/* Lists the stragglers, the ranks that hold the others up, with the cause of each. The ranks to fix
 * come from faults.h. Not thread-safe. */
#ifndef ANALYSIS_STRAGGLERS_STRAGGLERS_H
#define ANALYSIS_STRAGGLERS_STRAGGLERS_H

#include "analysis/stragglers/faults.h"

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
    bool in_group; /* its arrivals at collectives show its delays */
    uint64_t group;
    int64_t last, of;         /* it arrived last at `last` of the group's `of` collectives */
    int64_t cost_ns, span_ns; /* it held the others up for cost_ns out of span_ns */
    int64_t start_ns;         /* of its worst delay */
    const struct fault
        *fault; /* that makes it late, unless it is late through no work of its own */
    enum straggler_cause cause;
    uint32_t detail;    /* a clause about the cause, as a name in the trace */
    int64_t root_cause; /* the rank to fix, which may be this one; or UNKNOWN */
};

/* All zeroes is empty. */
struct stragglers {
    struct faults faults;         /* the caller adds the events to its places */
    ARRAY(struct straggler) list; /* worst first */
    int64_t moving_ns; /* the cost of the delays that fall on a different rank each time */
};

void stragglers_free(struct stragglers *stragglers);

/* Finds the faults of a complete model, and fills in the list. */
int stragglers_find(struct stragglers *stragglers, struct step_model *model, struct replay *replay,
                    struct error *err);

/* Returns the cause of a fault on one of its ranks. */
enum straggler_cause straggler_cause_of(const struct step_model *model, const struct fault *fault,
                                        size_t rank);

/* Appends a clause about what the fault does to one of its ranks, and when. */
void straggler_describe(const struct step_model *model, const struct fault *fault, size_t rank,
                        struct buffer *out);

/* Appends words such as "since step 20", or nothing for a constant fault. */
void straggler_add_when(const struct fault_timing *timing, struct buffer *out);

/* Appends words such as " in blocks.2 ('Block')", or nothing if the place is unknown. */
void straggler_add_place(const struct trace *trace, const struct fault_place *place,
                         struct buffer *out);

/* For stragglers.c: sets the cause, detail and root_cause of a rank that is late through no work of
 * its own. `arrival` is the operation for which it was latest. `culprits` has each rank's costliest
 * fault, or NULL. Returns false if nothing explains the delay, so that the rank only happened to be
 * last. */
bool straggler_explain_victim(const struct faults *faults, const struct fault *const *culprits,
                              size_t arrival, struct straggler *straggler);

#endif
