/* Clock pings, which measure the offset between a node's clock and the collector's. They go over
 * UDP, and the kernel timestamps them as they pass the network driver.
 *
 * Every timestamp errs toward a longer flight: a departure is never later than the truth, and an
 * arrival never earlier. So the bounds that a ping puts on the offset hold whatever delayed it.
 *
 * Each packet ends with an HMAC-SHA256 of the rest, so nobody on the path can forge or alter one.
 * The clock readings are not encrypted. One thread uses each socket. */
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

/* The collector derives the secret from the id, which every packet carries, so it stores no
 * keys. */
struct ping_key {
    uint64_t id; /* 0 for none */
    uint8_t secret[PING_SECRET_BYTES];
};

/* The key for clients that hold one job's token, or with "" the collector's own token. `root` is
 * random and never leaves the collector; its id is not used. */
struct ping_key ping_key_for(const struct ping_key *root, const char *job);

/* Returns a UDP socket with kernel timestamps enabled where supported, or -errno. */
int ping_socket(const struct endpoint *local);

/* The client's side: one round trip over UDP. False if no answer came in time. */
bool ping_exchange(int fd, const struct endpoint *collector, const struct ping_key *key,
                   int timeout_ms, struct ping *ping);

/* One round trip over gRPC, for where UDP is blocked. Its stamps are not the kernel's, so it is
 * less precise. False if the call failed. */
bool ping_call(struct rpc_channel *channel, int timeout_ms, struct ping *ping);

/* The server's side: answers one waiting ping, if its key derives from `root`. If none is waiting,
 * it waits up to timeout_ms for one and returns; call it in a loop. */
void ping_answer(int fd, const struct ping_key *root, int timeout_ms);

#endif
