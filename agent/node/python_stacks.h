/* Asks py-spy for the Python stacks of the ranks that the collector suspects of a hang. */
#ifndef AGENT_NODE_PYTHON_STACKS_H
#define AGENT_NODE_PYTHON_STACKS_H

#include "agent/drain/ring_set.h"

#define PYTHON_STACKS_MAX_RANKS 64

struct stack_request {
    uint32_t number; /* 0 if there has been none */
    uint32_t ranks[PYTHON_STACKS_MAX_RANKS];
    size_t count;
};

/* All zeroes is idle. */
struct python_stacks {
    ARRAY(struct spy {
        Ct__Stack stack;
        int pid;
        int fd;
        int64_t deadline_ns;
    })
    spies;
};

/* Starts on the ranks that are here, without waiting. */
void python_stacks_ask(struct python_stacks *stacks, const struct stack_request *request,
                       const struct ring_set *rings, struct batch_builder *draft);

/* Adds the answers that have come. */
void python_stacks_collect(struct python_stacks *stacks, struct batch_builder *draft);

void python_stacks_free(struct python_stacks *stacks);

#endif
