/* The buffers that the probe has lent CUPTI. Thread-safe.
 *
 * A buffer with unfinished work in it comes back only once it is full and that work has ended, and
 * a busy GPU always has some. So each is sized to fill soon at its thread's recent rate. */
#ifndef AGENT_PROBE_CUDA_LIBRARIES_BUFFER_POOL_H
#define AGENT_PROBE_CUDA_LIBRARIES_BUFFER_POOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* NULL when out of memory, or when far too much is lent and CUPTI can take a refusal. */
uint8_t *buffer_pool_take(size_t *size_bytes);

/* Once the buffer's records have been written to the ring. */
void buffer_pool_return(uint8_t *buffer);

bool buffer_pool_owns(const uint8_t *buffer);

/* No record that CUPTI holds is older. INT64_MAX if it has no buffer. */
int64_t buffer_pool_oldest_ns(void);

/* After a forced flush that began at this time: any buffer that CUPTI kept was empty then. */
void buffer_pool_note_flush(int64_t flushed_ns);

/* Whether CUPTI holds so much that it should be forced to give it back. */
bool buffer_pool_needs_flush(void);

#endif
