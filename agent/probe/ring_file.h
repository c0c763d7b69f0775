/* Creates this process's ring in the node agent's directory. */
#ifndef AGENT_PROBE_RING_FILE_H
#define AGENT_PROBE_RING_FILE_H

#include "agent/probe/ring.h"

/* Returns the mapped ring, which children do not inherit. Short of shared memory it is smaller than
 * asked for, down to a header that can only count losses. NULL if even that fails. */
struct ring_header *ring_file_create(void);

#endif
