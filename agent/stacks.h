/* Asks py-spy for the Python stacks of the ranks that the collector suspects of a hang. */
#ifndef AGENT_STACKS_H
#define AGENT_STACKS_H

#include "agent/rings.h"

#define STACKS_MAX_RANKS 64

struct stack_request {
    uint32_t number; /* 0 if there has been none */
    uint32_t ranks[STACKS_MAX_RANKS];
    size_t count;
};

/* All zeroes is idle. */
struct stacks {
    ARRAY(struct spy {
        Ct__Stack stack;
        int pid;
        int fd;
        int64_t deadline_ns;
    })
    spies;
};

/* Starts on the ranks that are here, without waiting. */
void stacks_ask(struct stacks *stacks, const struct stack_request *request,
                const struct rings *rings, struct draft_batch *draft);

/* Adds the answers that have come. */
void stacks_collect(struct stacks *stacks, struct draft_batch *draft);

void stacks_free(struct stacks *stacks);

#endif
