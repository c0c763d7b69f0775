/* The collector that a node pings, whose clock is the reference. With shards that is always the
 * first shard, whichever receives the node's events, so that every node measures directly against
 * one clock. One thread uses each target. */
#ifndef AGENT_UPLINK_PING_TARGET_H
#define AGENT_UPLINK_PING_TARGET_H

#include "agent/uplink/discovery.h"
#include "proto/ping.h"
#include "proto/shards.h"

struct ping_target {
    struct contact first_shard; /* no addresses without shards */
    struct rpc_link link;       /* without shards, borrowed from the connection */
    uint64_t clock;             /* the identity of its clock; 0 while unknown */
    struct ping_key key;
    int port;
};

/* Set the target to an unsharded collector, or to the first shard. Any earlier link must be
 * closed. */
void ping_target_of_connection(struct ping_target *target, const struct agent_link *connection);
void ping_target_of_shard(struct ping_target *target, const struct contact *first_shard);

/* Asks the first shard for its clock, port and key, which change when it restarts. Returns false if
 * it does not answer. The link stays open until ping_target_hang_up(). Without shards, both
 * functions do nothing. */
bool ping_target_refresh(struct ping_target *target);
void ping_target_hang_up(struct ping_target *target);

/* Where UDP pings go. */
struct endpoint ping_target_endpoint(const struct ping_target *target);

#endif
