/* Bounds the memory that tracing MPI takes from the job. Each purpose has its own budget, so that
 * one which is used up leaves the others working. Thread-safe. */
#ifndef AGENT_PROBE_MPI_BUDGET_H
#define AGENT_PROBE_MPI_BUDGET_H

#include "base/map.h"

enum budget {
    BUDGET_COUNTERS,      /* the tables that number messages */
    BUDGET_COMMUNICATORS, /* and windows, until they are freed */
    BUDGET_OPERATIONS,    /* requests, gets and puts, until they complete */
    BUDGET_COUNT,
};

/* What to add for an object that is found through a map, which may be only a quarter full. */
#define BUDGET_MAP_ENTRY_BYTES (4 * sizeof(struct map_slot))

/* A larger job has more peers to keep apart, and so gets larger budgets. */
void budget_start(int ranks);

/* False if the bytes do not fit. The first refusal leaves a note in the trace. */
bool budget_take(enum budget budget, size_t bytes);
void budget_return(enum budget budget, size_t bytes);

/* The same with malloc() and free(). The charge includes what else is kept for the object. */
void *budget_allocate(enum budget budget, size_t size_bytes, size_t charged_bytes);
void budget_free(enum budget budget, void *object, size_t charged_bytes);

#endif
