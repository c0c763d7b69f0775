/* Clock pings over UDP, stamped by the kernel as they pass the network driver.
 *
 * Every stamp errs toward a longer flight: a departure is never later than the truth, an arrival
 * never earlier. So the inequalities that a ping gives hold whatever delayed it.
 *
 * Each packet ends with an HMAC-SHA256 of the rest, so that nobody on the path can forge or alter
 * one. Its clock readings are not hidden. */
#ifndef PROTO_PING_H
#define PROTO_PING_H

#include "proto/rpc_client.h"

struct ping {
    int64_t sent_ns;     /* the agent's clock */
    int64_t received_ns; /* the collector's */
    int64_t answered_ns; /* the collector's */
    int64_t returned_ns; /* the agent's */
};

#define PING_SECRET_BYTES 32

/* A collector derives the secret from the id, which is in every packet, and so keeps no list. */
struct ping_key {
    uint64_t id; /* 0 for none */
    uint8_t secret[PING_SECRET_BYTES];
};

/* The key for the holders of one job's token, or with "" of the collector's. `root` is random and
 * stays with the collector; its id is not used. */
struct ping_key ping_key_for(const struct ping_key *root, const char *job);

/* A socket with kernel stamps switched on where they exist, or -errno. */
int ping_socket(const struct endpoint *local);

/* One round trip. False if no answer came in time. */
bool ping_exchange(int fd, const struct endpoint *collector, const struct ping_key *key,
                   int timeout_ms, struct ping *ping);

/* One round trip over gRPC, for where UDP is blocked. Its stamps are not the kernel's, so it is
 * less precise. False if the call failed. */
bool ping_call(struct rpc_channel *channel, int timeout_ms, struct ping *ping);

/* Answers one waiting ping if its key comes from `root`, or else waits up to timeout_ms for the
 * next. */
void ping_answer(int fd, const struct ping_key *root, int timeout_ms);

#endif
