/* What the hooks of --pytorch know about the job's threads. The caller must hold the GIL. */
#ifndef AGENT_PROBE_PYTHON_HOOKS_H
#define AGENT_PROBE_PYTHON_HOOKS_H

#include <stdbool.h>

/* Whether the calling thread works beside the model, as for an asynchronous checkpoint, so that its
 * waits do not hold up the steps. */
bool hooks_is_background_thread(void);

#endif
