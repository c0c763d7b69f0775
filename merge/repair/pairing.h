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
    PAIRING_BY_ENDS,    /* the group is unknown, but the offset between the clocks is known */
};

#define PAIRING_NONE (-1)

struct pairing_result {
    /* For each operation of `other`, the index of its partner in `first`, or PAIRING_NONE. */
    int64_t *partners;

    /* NULL unless a list may mix several groups. Otherwise it has a flag for each operation of
     * `first`, which is set (and never cleared) if the other rank is not in that operation's
     * group. */
    bool *excludes_other;

    /* For PAIRING_BY_ENDS, the caller sets this to the first rank's clock minus the other's. */
    int64_t clock_offset_ns;

    bool is_guess; /* the times would also fit other pairs */
};

/* Finds the pairs. For messages, `first` must have the sends. The caller allocates the arrays in
 * `result`. Returns the number of pairs, or -1 when out of memory. */
int64_t pairing_find(const struct rank_ops *first, const struct rank_ops *other,
                     enum pairing_basis basis, struct pairing_result *result);

/* Whether the clocks prove that the nth receive got the nth send: that is possible for all, and the
 * next send came too late for some. `offset_ns` is the sender's clock minus the receiver's. */
bool pairing_are_in_order(const struct rank_ops *sends, const struct rank_ops *receives,
                          int64_t offset_ns);

/* How closely the pairs in `result` end together. */
struct pairing_misfit {
    double ns;       /* three in four of them end within this of each other */
    double limit_ns; /* if no rank fits better, those that fit worse than this are likely to be of
                        another group that runs in lockstep */
};

/* Unless the two ranks share a clock, a steady difference between their ends does not count. */
struct pairing_misfit pairing_misfit(const struct rank_ops *first, const struct rank_ops *other,
                                     const struct pairing_result *result, bool share_a_clock);

/* What one pair implies about the first rank's clock minus the other's. */
struct pairing_bounds {
    int64_t low_ns, high_ns; /* bounds; INT64_MIN and INT64_MAX if there are none */
    int64_t ends_ns;         /* the difference between their ends, which is the best estimate */
};

struct pairing_bounds pairing_bounds(const struct comm_op *first, const struct comm_op *other);

#endif
