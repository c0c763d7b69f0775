/* Runs py-spy to get the Python stacks of the ranks that the collector suspects of a hang. Nothing
 * here waits for py-spy. Only the node agent's main thread calls these functions. */
#ifndef AGENT_NODE_PYTHON_STACKS_H
#define AGENT_NODE_PYTHON_STACKS_H

#include "agent/drain/ring_set.h"
#include "agent/uplink/uplink.h"
#include "base/process/subprocess.h"

/* All zeroes is idle. */
struct python_stacks {
    ARRAY(struct stack_dump {
        Ct__Stack stack;
        struct subprocess process;
        int64_t deadline_ns;
    })
    dumps;
};

/* Starts py-spy for each requested rank on this node. If that fails, the reason goes into the
 * batch. */
void python_stacks_ask(struct python_stacks *stacks, const struct stack_request *request,
                       const struct ring_set *rings, struct batch_builder *batch);

/* Adds the finished stacks to the batch, and kills any py-spy that has run for 20 s. */
void python_stacks_collect(struct python_stacks *stacks, struct batch_builder *batch);

/* Kills any py-spy that is still running. Call it only when the agent is about to exit. */
void python_stacks_free(struct python_stacks *stacks);

#endif
