/* A map from keys to counts, within BUDGET_COUNTERS. Every count that it returns is exact: a key
 * that once did not fit stays unknown from then on. All zeroes is empty. Not thread-safe. */
#ifndef AGENT_PROBE_MPI_COUNTERS_H
#define AGENT_PROBE_MPI_COUNTERS_H

#include "base/map.h"

struct mpi_counters {
    struct map map;
    bool refuses_new_keys; /* for good, once a key did not fit or after invalidation */
};

/* Counts `key`, which must be below 2^63. Returns its earlier count, or -1 if that is unknown. */
int64_t counters_next(struct mpi_counters *counters, uint64_t key);

/* Undoes the last counters_next() of `key`. Returns the remaining count, or -1 if that is
 * unknown. */
int64_t counters_take_back(struct mpi_counters *counters, uint64_t key);

/* Frees the memory. Every count is unknown from then on. */
void counters_invalidate(struct mpi_counters *counters);

#endif
