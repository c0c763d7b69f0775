/* Clock pings over UDP, stamped by the kernel as they pass the network driver.
 *
 * Every stamp errs toward a longer flight: a departure is never later than the truth, an arrival
 * never earlier. So the inequalities that a ping gives hold whatever delayed it. */
#ifndef PROTO_PING_H
#define PROTO_PING_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/address.h"

struct ping {
    int64_t sent_ns;     /* the agent's clock */
    int64_t received_ns; /* the collector's */
    int64_t answered_ns; /* the collector's */
    int64_t returned_ns; /* the agent's */
};

/* A socket with kernel stamps switched on where they exist, or -errno. */
int ping_socket(const struct endpoint *local);

/* One round trip. False if no answer came in time. */
bool ping_exchange(int fd, const struct endpoint *collector, uint64_t key, int timeout_ms,
                   struct ping *ping);

/* Answers one waiting ping if it carries `key`, or else waits up to timeout_ms for the next. */
void ping_answer(int fd, uint64_t key, int timeout_ms);

#endif
