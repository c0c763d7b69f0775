/* Asks py-spy for the Python stacks of the ranks that the collector suspects of a hang. */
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

/* Starts on the ranks that are here, without waiting. */
void python_stacks_ask(struct python_stacks *stacks, const struct stack_request *request,
                       const struct ring_set *rings, struct batch_builder *batch);

/* Adds the answers that have come. */
void python_stacks_collect(struct python_stacks *stacks, struct batch_builder *batch);

void python_stacks_free(struct python_stacks *stacks);

#endif
