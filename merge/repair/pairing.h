/* Pairs one rank's communication operations with another's in imported traces, without trusting
 * their clocks. Pure; thread-safe.
 *
 * Partners must have the same kind and size, and a single offset between the two clocks must make
 * all pairs possible: a message cannot arrive before it is sent, and an all-reduce cannot end on
 * one rank before it begins on the other. Among such candidates, the first of these decides:
 *
 * 1. The order, if both ranks were traced from the group's start.
 * 2. Sequence numbers.
 * 3. Step numbers, and the order within a step. Each profiler counts steps from its own start, so
 *    timing may overrule them.
 * 4. Timing. The two lists are slid along each other, and each relative position is called a shift.
 *    True partners end at nearly the same instant, so under the right shift the difference between
 *    their end times hardly changes from pair to pair. That shift must be clearly steadier than any
 *    other.
 *
 * An operation whose partner cannot be established stays unpaired. */
#ifndef MERGE_REPAIR_PAIRING_H
#define MERGE_REPAIR_PAIRING_H

#include "merge/read/import/comm_ops.h"

/* One rank's operations in order. They may come from several profiling windows, one after another,
 * which differ in their operations' `worker`. */
struct rank_ops {
    struct comm_op *items;
    size_t count;
};

/* How sure it is, before looking at times, that the two lists belong to one group. */
enum pairing_basis {
    PAIRING_WHOLE,      /* both hold all operations of one group from its start */
    PAIRING_SAME_STEPS, /* messages of one group, and equal step numbers are the same step */
    PAIRING_SAME_GROUP, /* the traces name the same group */
    PAIRING_LIKELY,     /* the group is unknown, but each rank has only this list */
    PAIRING_DOUBTFUL,   /* the rank has several, and another group may run in lockstep */
    PAIRING_BY_ENDS,    /* the group is unknown, but the clocks are taken to agree */
};

#define PAIRING_NONE (-1)

struct pairing_result {
    /* For each operation of `other`, the index of its partner in `first`, or PAIRING_NONE. */
    int64_t *partners;

    /* NULL unless a list may mix several groups. Otherwise it has a flag for each operation of
     * `first`, which is set (and never cleared) if the other rank is not in that operation's
     * group. */
    bool *excludes_other;

    bool is_guess; /* the times would also fit other pairs */

    /* If there are pairs: the median difference between their ends, the median change in that from
     * pair to pair, and their median duration. */
    double offset_ns, jitter_ns, length_ns;
};

/* Finds the pairs. For messages, `first` must have the sends. The caller allocates the arrays in
 * `result`. Returns the number of pairs, or -1 when out of memory. */
int64_t pairing_find(const struct rank_ops *first, const struct rank_ops *other,
                     enum pairing_basis basis, struct pairing_result *result);

/* Whether the clocks prove that the nth receive got the nth send: that is possible for all, and the
 * next send came too late for some. `offset_ns` is the sender's clock minus the receiver's. */
bool pairing_are_in_order(const struct rank_ops *sends, const struct rank_ops *receives,
                          int64_t offset_ns);

/* The largest misfit, in jitter or offset, that a member of a group may have if the best has
 * best_ns. Ranks beyond that are likely to be of another group that runs in lockstep. */
double pairing_misfit_limit_ns(double best_ns, double length_ns);

/* What one pair implies about the first rank's clock minus the other's. */
struct pairing_bounds {
    int64_t low_ns, high_ns; /* bounds; INT64_MIN and INT64_MAX if there are none */
    int64_t ends_ns;         /* the difference between their ends, which is the best estimate */
};

struct pairing_bounds pairing_bounds(const struct comm_op *first, const struct comm_op *other);

#endif
