/* Widens CUPTI's correlation ids to 64 bits. They have 32, which a busy job uses up within hours.
 * Thread-safe, and indifferent to the order of records. */
#ifndef AGENT_PROBE_CUDA_CORRELATION_H
#define AGENT_PROBE_CUDA_CORRELATION_H

#include <stdbool.h>
#include <stdint.h>

/* For a call or its work that began at `start_ns`, which is 0 if unknown. Id 0 stays 0. */
int64_t correlation_widen(uint32_t id, uint64_t start_ns);

/* The same for a call's record, which also shows whether the ids went round while none was seen. */
int64_t correlation_learn(uint32_t id, uint64_t start_ns, bool is_runtime_call);

int64_t correlation_highest(void);

#endif
