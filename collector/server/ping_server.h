/* Answers the agents' clock pings over UDP. It has a thread of its own, since any delay would add
 * to the clocks' error. */
#ifndef COLLECTOR_SERVER_PING_SERVER_H
#define COLLECTOR_SERVER_PING_SERVER_H

#include <pthread.h>
#include <stdatomic.h>

#include "proto/ping.h"

/* All zeroes is stopped. */
struct ping_server {
    int port;             /* 0 if it is not running; agents then ping over gRPC */
    struct ping_key root; /* each job gets a key derived from it, and cannot forge others' pings */
    uint64_t clock;
    int fd;
    pthread_t thread;
    atomic_bool stopping;
};

/* Listens on the port number of `local` if that is free, so that a firewall needs only one rule, or
 * else on any. On failure `port` stays 0. */
void ping_server_start(struct ping_server *pings, struct endpoint local);
void ping_server_stop(struct ping_server *pings);

#endif
