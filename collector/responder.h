/* Answers clock pings over UDP, on a thread that nothing else delays. */
#ifndef COLLECTOR_RESPONDER_H
#define COLLECTOR_RESPONDER_H

#include <pthread.h>
#include <stdatomic.h>

#include "proto/ping.h"

/* All zeroes is stopped. */
struct responder {
    int port; /* 0 if it does not run, and agents must ping over gRPC */
    struct ping_key root;
    uint64_t clock;
    int fd;
    pthread_t thread;
    atomic_bool stopping;
};

/* On the same port number if that is free, which spares a firewall a second rule. */
void responder_start(struct responder *responder, struct endpoint local);
void responder_stop(struct responder *responder);

/* For a caller whose token is for this job, or with "" for all. So no job can forge another's
 * pings. */
struct ping_key responder_key(const struct responder *responder, const char *job);

#endif
