/* Per-thread objects and tables for NCCL's proxy threads. Every event that such a thread reports
 * begins and ends on that thread, so there are no locks. An aborted communicator never ends its
 * events, so all objects are freed when the thread ends. */
#ifndef AGENT_PROBE_NCCL_PROXY_H
#define AGENT_PROBE_NCCL_PROXY_H

#include "base/map.h"

/* The thread's tables of objects. */
enum nccl_table {
    NCCL_RUNS,
    NCCL_PROGRESS,
    NCCL_PEERS,
    NCCL_TABLE_COUNT,
};

/* This many low bits of an object's address are zero, which leaves room for a handle's tag. */
#define NCCL_ALIGNMENT_BITS 4

#define NCCL_MAX_OBJECT_BYTES 176
#define NCCL_OBJECT_FITS(type) _Static_assert(sizeof(type) <= NCCL_MAX_OBJECT_BYTES, #type)

/* A new object is all zeroes. When out of memory, or if the thread has too many objects, these
 * count one event as lost and return NULL. */
void *nccl_proxy_allocate(void);
void *nccl_proxy_find_or_add(enum nccl_table table, uint64_t key);

void nccl_proxy_free(void *object);
void nccl_proxy_remove(enum nccl_table table, uint64_t key, void *object);

#endif
