/* The thread that samples Python stacks. It sends no signal, takes none of the interpreter's locks,
 * and records only once the process has a ring. Any thread may call these functions. */
#ifndef AGENT_PROBE_PYTHON_SAMPLER_H
#define AGENT_PROBE_PYTHON_SAMPLER_H

#include "agent/probe/recorder.h"

/* Starts the sampler, unless it is running, the process has no Python, or CLUSTERTRACE_STACKS is 0.
 * A forked child needs a call of its own. `function` and `line` are those of the calling Python
 * frame, to check the sampler against; or NULL and 0. */
PROBE_EXPORT void clustertrace_probe_sample_stacks(const char *function, int line);

/* The first ends the sampler's thread, and the second brings it back. From 3.12, Python warns of a
 * fork in a process that has other threads. */
PROBE_EXPORT void clustertrace_probe_suspend_stacks(void);
PROBE_EXPORT void clustertrace_probe_resume_stacks(void);

#endif
