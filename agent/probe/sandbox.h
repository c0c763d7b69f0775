/* Lets a source act before the process enters a sandbox. sandbox.c has the rest. */
#ifndef AGENT_PROBE_SANDBOX_H
#define AGENT_PROBE_SANDBOX_H

#include <stdatomic.h>

/* If set, it is called just before the job installs any seccomp filter, even one that the recorder
 * can run under. */
extern _Atomic(void (*)(void)) sandbox_listener;

#endif
