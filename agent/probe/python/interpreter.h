/* Reads the stacks of this process's Python threads while they run, without the interpreter's lock.
 * Everything is read through own_memory.h and checked, so a thread that moves on or ends can only
 * make a read fail or, rarely, mix two of its stacks. Only one thread may use it at a time. */
#ifndef AGENT_PROBE_PYTHON_INTERPRETER_H
#define AGENT_PROBE_PYTHON_INTERPRETER_H

#include "agent/probe/python/source_line.h"

#define PYTHON_STACK_MAX_FRAMES 128

struct python_thread {
    uintptr_t state; /* its PyThreadState */
    uintptr_t pthread;
};

struct python_stack {
    size_t count;
    struct source_line frames[PYTHON_STACK_MAX_FRAMES]; /* innermost first */
};

/* Whether the process has a running CPython. */
bool interpreter_is_present(void);

/* Chooses the layout, and checks it on the calling thread's own stack. `function` and `line` are
 * what Python says of its innermost frame, or NULL and 0. False for an unknown version or build. */
bool interpreter_attach(const char *function, int line);

/* Lists up to `room` threads of the main interpreter, newest first. If there are more, the last
 * one listed is the oldest of all. False if the list changed while it was being read. */
bool interpreter_list_threads(struct python_thread *threads, size_t room, size_t *count);

/* The kernel's id of a thread, or 0. */
uint32_t interpreter_thread_id(const struct python_thread *thread);

/* Reads a thread's innermost frames, without the hidden ones. */
bool interpreter_read_stack(const struct python_thread *thread, struct python_stack *out);

#endif
