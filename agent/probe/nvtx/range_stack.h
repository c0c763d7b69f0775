/* The calling thread's open push/pop ranges, which nest separately in each domain. */
#ifndef AGENT_PROBE_NVTX_RANGE_STACK_H
#define AGENT_PROBE_NVTX_RANGE_STACK_H

#include <stdint.h>

/* Both return the range's level, counted from 0, or -1 if there is no memory or no open range. */
int nvtx_stack_push(const void *domain, uint64_t id);
int nvtx_stack_pop(const void *domain, uint64_t *id);

#endif
