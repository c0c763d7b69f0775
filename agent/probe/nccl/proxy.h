/* The state of each of NCCL's proxy threads. Whatever such a thread reports begins and ends on it.
 * An aborted communicator leaves its objects behind, so all memory is freed when the thread ends.
 */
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

/* An object's address leaves this many bits clear. */
#define NCCL_ALIGNMENT_BITS 4

#define NCCL_MAX_OBJECT_BYTES 176
#define NCCL_OBJECT_FITS(type) _Static_assert(sizeof(type) <= NCCL_MAX_OBJECT_BYTES, #type)

/* A new object is all zeroes. Without memory, or if the thread has too many, these count an event
 * as lost and return NULL. */
void *nccl_proxy_allocate(void);
void *nccl_proxy_find_or_add(enum nccl_table table, uint64_t key);

void nccl_proxy_free(void *object);
void nccl_proxy_remove(enum nccl_table table, uint64_t key, void *object);

#endif
