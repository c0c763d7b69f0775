/* Finds which of one rank's operations are which of another's, whatever their clocks say. Pure.
 *
 * Sequence numbers decide where both have them, then step numbers, and else the order, at the one
 * shift under which the two ranks' operations keep ending together. Whichever decides, partners
 * have the same kind and size, and one offset between the clocks must make their times possible.
 * Each profiler counts steps from its own start, so timing may overrule those. */
#ifndef MERGE_REPAIR_PAIRING_H
#define MERGE_REPAIR_PAIRING_H

#include "merge/read/import/comm_ops.h"

/* One rank's series, window after window. */
struct line {
    struct operation *items;
    size_t count;
};

/* How much is known without timing. */
enum pairing_basis {
    PAIRING_WHOLE, /* both hold all operations of one group from its start */
    PAIRING_SAME_GROUP,
    PAIRING_LIKELY,   /* the group is unknown, but each rank has only this one */
    PAIRING_DOUBTFUL, /* it has several, and others like them may run in step */
};

#define PAIRING_NONE (-1)

struct pairing_result {
    /* For each of the other's operations, the index of its partner among the first's. */
    int64_t *partners;

    /* NULL unless a line may hold several groups. It is then set, and never cleared, for each of
     * the first's operations whose group the other rank is not in. */
    bool *excludes_other;

    bool is_guess; /* timing would suit other pairs as well */
};

/* For messages, `first` has the sends. The result's arrays are the caller's. Returns the number of
 * pairs, or -1 when out of memory. */
int64_t pairing_find(const struct line *first, const struct line *other, enum pairing_basis basis,
                     struct pairing_result *result);

/* What a pair says of the first's clock minus the other's. */
struct pairing_bounds {
    int64_t low_ns, high_ns; /* INT64_MIN and INT64_MAX where it says nothing */
    int64_t ends_ns;
};

struct pairing_bounds pairing_bounds(const struct operation *first, const struct operation *other);

#endif
