/* A counter for each key, within BUDGET_COUNTERS. A number that it gives is always exact: a key for
 * which there was no room once gets none ever after. All zeroes is empty. Not thread-safe. */
#ifndef AGENT_PROBE_MPI_COUNTERS_H
#define AGENT_PROBE_MPI_COUNTERS_H

#include "base/map.h"

struct mpi_counters {
    struct map map;
    bool closed; /* to further keys */
};

/* How often `key`, which must be below 2^63, was counted before; -1 if that is unknown. */
int64_t counters_next(struct mpi_counters *counters, uint64_t key);

/* Undoes the last of those. Returns the count that remains, or -1 if that is unknown. */
int64_t counters_take_back(struct mpi_counters *counters, uint64_t key);

/* Frees the memory. Every count is unknown from then on. */
void counters_forget(struct mpi_counters *counters);

#endif
