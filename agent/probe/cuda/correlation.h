/* Extends CUPTI's 32-bit correlation ids to 64 bits, since a busy job wraps them within hours.
 * Thread-safe. Records may come in any order. */
#ifndef AGENT_PROBE_CUDA_CORRELATION_H
#define AGENT_PROBE_CUDA_CORRELATION_H

#include <stdbool.h>
#include <stdint.h>

/* The 64-bit id of a call, or its GPU work, that began at `start_ns` (0 if unknown). Id 0 stays
 * 0. */
int64_t correlation_widen(uint32_t id, uint64_t start_ns);

/* The same for the record of an API call. It also detects that the ids wrapped while nothing was
 * being recorded. */
int64_t correlation_learn(uint32_t id, uint64_t start_ns, bool is_runtime_call);

int64_t correlation_highest(void);

#endif
