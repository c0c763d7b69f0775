/* Keeps open the rings of one gpuagent's processes, so that they outlast the emptying of shared
 * memory, even together with the death of the node agent. Each probe sends its new ring here. One
 * that has no name in the node agent's directory is passed on to the agent. */
#ifndef AGENT_LAUNCH_RING_HOLDER_H
#define AGENT_LAUNCH_RING_HOLDER_H

#include <stdint.h>

#include "base/array.h"

struct ring_holder {
    int socket;      /* to poll; -1 if there is none, and then rings depend on their names */
    uint64_t name;   /* of the socket */
    uint64_t launch; /* known only to the command, so it tells its rings from a stranger's files */
    ARRAY(struct held_ring {
        int fd;
        bool is_passed_on;
    })
    rings;
    int64_t checked_ns;
};

void ring_holder_open(struct ring_holder *holder, uint64_t launch);
void ring_holder_close(struct ring_holder *holder);

/* How long poll() may wait before the next ring_holder_serve(); -1 for ever. */
int ring_holder_timeout_ms(const struct ring_holder *holder);

/* Takes in new rings, and from time to time does what ring_holder_check() does. `agent` is the
 * socket to the node agent, or -1. */
void ring_holder_serve(struct ring_holder *holder, int agent);

/* Lets go of the rings that are spent, and passes on those that have lost their names. */
void ring_holder_check(struct ring_holder *holder, int agent);

/* For a new node agent, which has none of them. */
void ring_holder_pass_on_again(struct ring_holder *holder, int agent);

#endif
