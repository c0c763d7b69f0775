/* Keeps the rings of one gpuagent's processes open, so that they survive even if shared memory is
 * emptied and the node agent dies too. Each probe sends the descriptor of its new ring here. If a
 * ring's file has been unlinked, the descriptor is passed on to the node agent. Single-threaded. */
#ifndef AGENT_LAUNCH_RING_HOLDER_H
#define AGENT_LAUNCH_RING_HOLDER_H

#include <stdint.h>

#include "base/array.h"

struct ring_holder {
    int socket;      /* to poll; if it is -1, rings survive only while their files exist */
    uint64_t name;   /* of the socket */
    uint64_t launch; /* known only to the command, so it authenticates its rings */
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

/* Receives new rings, and calls ring_holder_check() once a second. `agent` is the socket to the
 * node agent, or -1. */
void ring_holder_serve(struct ring_holder *holder, int agent);

/* Closes the rings that are fully drained, and passes on the live ones whose files have been
 * unlinked. */
void ring_holder_check(struct ring_holder *holder, int agent);

/* Passes on all unlinked rings again, to a new node agent. */
void ring_holder_pass_on_again(struct ring_holder *holder, int agent);

#endif
