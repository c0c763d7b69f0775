/* The calling thread's stacks of open NVTX push/pop ranges, one for each domain. A stack is freed
 * when its thread ends. */
#ifndef AGENT_PROBE_NVTX_RANGE_STACK_H
#define AGENT_PROBE_NVTX_RANGE_STACK_H

#include <stdint.h>

/* Both return the range's nesting level, counted from 0. Pushing returns -1 when out of memory, and
 * popping if no range is open. Popping leaves *id alone if the range was too deep to be stored. */
int nvtx_stack_push(const void *domain, uint64_t id);
int nvtx_stack_pop(const void *domain, uint64_t *id);

#endif
