/* Allocates the activity buffers that the probe gives to CUPTI, and tracks those that CUPTI still
 * holds. Thread-safe.
 *
 * CUPTI returns a buffer with unfinished GPU work in it only once it is full and that work has
 * ended, and a busy GPU always has unfinished work. So that records still arrive promptly, each
 * buffer is sized to fill within about 0.1 s at its thread's recent rate. */
#ifndef AGENT_PROBE_CUDA_LIBRARIES_BUFFER_POOL_H
#define AGENT_PROBE_CUDA_LIBRARIES_BUFFER_POOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Returns a buffer for CUPTI, and its size. NULL when out of memory, or when CUPTI already holds
 * far too much and its version tolerates a refusal. */
uint8_t *buffer_pool_take(size_t *size_bytes);

/* Takes a buffer back, once its records have been written to the ring. */
void buffer_pool_return(uint8_t *buffer);

bool buffer_pool_owns(const uint8_t *buffer);

/* When the oldest buffer that CUPTI holds was taken, so no undelivered record is older. INT64_MAX
 * if it holds none. */
int64_t buffer_pool_oldest_ns(void);

/* Call after a forced flush that began at this time. Any buffer that CUPTI kept was empty then, so
 * it counts as taken at that time. */
void buffer_pool_note_flush(int64_t flushed_ns);

/* Whether CUPTI holds so much memory that a forced flush should get it back. */
bool buffer_pool_needs_flush(void);

#endif
