/* Limits the memory that MPI tracing takes from the job. Each purpose has its own budget, so that
 * exhausting one leaves the others working. Thread-safe. */
#ifndef AGENT_PROBE_MPI_BUDGET_H
#define AGENT_PROBE_MPI_BUDGET_H

#include "base/map.h"

enum budget {
    BUDGET_COUNTERS,      /* the tables that number messages */
    BUDGET_COMMUNICATORS, /* communicators and windows, until they are freed */
    BUDGET_OPERATIONS,    /* requests, gets and puts, until they complete */
    BUDGET_COUNT,
};

/* The extra charge for an object that is stored in a map, which may be only a quarter full. */
#define BUDGET_MAP_ENTRY_BYTES (4 * sizeof(struct map_slot))

/* Scales the budgets to the job, since a larger one has more peers to track. */
void budget_start(int ranks);

/* Charges the bytes. False if they do not fit; the first refusal leaves a note in the trace. */
bool budget_take(enum budget budget, size_t bytes);
void budget_return(enum budget budget, size_t bytes);

/* malloc() and free() against a budget. `charged_bytes` also covers what else is kept for the
 * object. */
void *budget_allocate(enum budget budget, size_t size_bytes, size_t charged_bytes);
void budget_free(enum budget budget, void *object, size_t charged_bytes);

#endif
