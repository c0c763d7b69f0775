/* Waits until the processes of this node have had their GPU records from CUPTI, which holds
 * finished work back for as long as a kernel in the same buffer runs. */
#ifndef AGENT_NODE_GPU_WAIT_H
#define AGENT_NODE_GPU_WAIT_H

#include "agent/drain/ring_set.h"

/* Fill in the first two; the rest starts as zeroes. */
struct gpu_wait {
    int64_t needed_ns; /* it is for the work that began before this */
    int64_t force_ns;  /* when to have it forced out, at the cost of the kernels that then run */
    int64_t forced_ns;
    bool is_over;
};

/* Call it often. Returns whether the records are in the rings, or else that a process has not given
 * them up even when forced. The draft then has a note, which says what they were needed for. */
bool gpu_wait_tend(struct gpu_wait *wait, const struct ring_set *rings, struct batch_builder *draft,
                   const char *purpose);

#endif
