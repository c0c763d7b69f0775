/* Answers clock pings over UDP, on a thread that nothing else delays. */
#ifndef COLLECTOR_RESPONDER_H
#define COLLECTOR_RESPONDER_H

#include <pthread.h>
#include <stdatomic.h>

#include "proto/address.h"

/* All zeroes is stopped. */
struct responder {
    int port;     /* 0 if it does not run, and agents must ping over gRPC */
    uint64_t key; /* a ping must carry this, which only a call with the token can learn */
    uint64_t clock;
    int fd;
    pthread_t thread;
    atomic_bool stopping;
};

/* On the same port number if that is free, which spares a firewall a second rule. */
void responder_start(struct responder *responder, struct endpoint local);
void responder_stop(struct responder *responder);

#endif
