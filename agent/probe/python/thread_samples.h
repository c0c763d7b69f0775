/* Follows the process's Python threads, and samples their stacks into the ring. Call
 * interpreter_attach() first. Only one thread may use this module at a time. */
#ifndef AGENT_PROBE_PYTHON_THREAD_SAMPLES_H
#define AGENT_PROBE_PYTHON_THREAD_SAMPLES_H

#include <stdint.h>

/* Looks at every thread. The samples stand for the time since `from_ns`. If that is 0, only the
 * stacks that stand still are recorded. */
void thread_samples_take(int64_t from_ns, int64_t now_ns);

/* Ends the events of all threads. */
void thread_samples_finish(int64_t now_ns);

/* For a forked child: forgets the parent's threads, and records nothing. */
void thread_samples_forget(void);

/* The CPU time that a thread of this process has used, or -1 if there is no such thread. */
int64_t thread_samples_cpu_ns(uint32_t thread);

#endif
