/* Answers clock pings over UDP, on a thread that nothing else delays. */
#ifndef COLLECTOR_SERVER_PING_SERVER_H
#define COLLECTOR_SERVER_PING_SERVER_H

#include <pthread.h>
#include <stdatomic.h>

#include "proto/ping.h"

/* All zeroes is stopped. */
struct ping_server {
    int port; /* 0 if it does not run, and agents must ping over gRPC */
    struct ping_key root;
    uint64_t clock;
    int fd;
    pthread_t thread;
    atomic_bool stopping;
};

/* On the same port number if that is free, which spares a firewall a second rule. */
void ping_server_start(struct ping_server *pings, struct endpoint local);
void ping_server_stop(struct ping_server *pings);

/* For a caller whose token is for this job, or with "" for all. So no job can forge another's
 * pings. */
struct ping_key ping_server_key(const struct ping_server *pings, const char *job);

#endif
