/* Reads this process's memory through the kernel, so that a stale pointer gives an error instead of
 * a crash. Only one thread may use it at a time. */
#ifndef AGENT_PROBE_PYTHON_OWN_MEMORY_H
#define AGENT_PROBE_PYTHON_OWN_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Call it before the first read, and again in a forked child. Returns 0 or a negative errno. */
int own_memory_open(void);

/* For a forked child, which must not keep access to its parent's memory. */
void own_memory_close(void);

/* Whether reading is still safe. It is not if the job has closed our descriptor. */
bool own_memory_is_open(void);

bool own_memory_read(uintptr_t address, void *out, size_t size_bytes);

/* The same, through a copy of the last page that was read this way. Neighbouring reads then cost
 * one system call, and see the memory as it was at one moment. */
bool own_memory_read_cached(uintptr_t address, void *out, size_t size_bytes);
void own_memory_drop_cache(void);

#endif
