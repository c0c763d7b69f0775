#include "agent/probe/mpi/budget.h"

#include <stdlib.h>

#include "agent/probe/mpi/library.h"
#include "agent/probe/recorder.h"

#define MIB ((size_t)1 << 20)
#define BYTES_PER_RANK 4096

static const struct {
    size_t bytes;
    const char *consequence;
} limits[BUDGET_COUNT] = {
    [BUDGET_COUNTERS] = {8 * MIB, "some messages are not matched: the program uses too many "
                                  "combinations of communicator, peer and tag"},
    [BUDGET_COMMUNICATORS] = {8 * MIB, "some MPI calls are not matched: the program keeps too many "
                                       "communicators and windows"},
    [BUDGET_OPERATIONS] = {16 * MIB, "some MPI calls are not matched or timed: the program has too "
                                     "many requests, gets and puts open"},
};

static size_t extra_bytes;
static _Atomic uint64_t used_bytes[BUDGET_COUNT];
static atomic_bool noted[BUDGET_COUNT];

void budget_start(int ranks)
{
    extra_bytes = (size_t)ranks * BYTES_PER_RANK;
}

bool budget_take(enum budget budget, size_t bytes)
{
    size_t limit_bytes = limits[budget].bytes + extra_bytes;

    if (library_add(&used_bytes[budget], bytes) + bytes <= limit_bytes)
        return true;
    budget_return(budget, bytes);
    if (!EXCHANGE_RELAXED(noted[budget], true))
        recorder_note("%s to follow in %zu MiB", limits[budget].consequence, limit_bytes / MIB);
    return false;
}

void budget_return(enum budget budget, size_t bytes)
{
    library_add(&used_bytes[budget], -(uint64_t)bytes);
}

void *budget_allocate(enum budget budget, size_t size_bytes, size_t charged_bytes)
{
    if (!budget_take(budget, charged_bytes))
        return NULL;
    void *object = malloc(size_bytes);

    if (!object)
        budget_return(budget, charged_bytes);
    return object;
}

void budget_free(enum budget budget, void *object, size_t charged_bytes)
{
    if (object)
        budget_return(budget, charged_bytes);
    free(object);
}
