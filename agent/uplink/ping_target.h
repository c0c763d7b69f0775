/* The collector whose clock is the reference. Among shards that is the first, whichever takes the
 * node's events, so that every node is one ping away from the same clock. */
#ifndef AGENT_UPLINK_PING_TARGET_H
#define AGENT_UPLINK_PING_TARGET_H

#include "agent/uplink/discovery.h"
#include "proto/ping.h"
#include "proto/shards.h"

struct ping_target {
    struct contact first_shard; /* no addresses if the collector is alone */
    struct shard_link link;     /* which is then borrowed from the connection */
    uint64_t clock;             /* 0 while it is unknown */
    struct ping_key key;
    int port;
};

/* These replace the target, which must be closed. */
void ping_target_of_connection(struct ping_target *target, const struct connection *connection);
void ping_target_of_shard(struct ping_target *target, const struct contact *first_shard);

/* Asks the first shard for its clock, port and key, which change when it is restarted. The link
 * then stays open until ping_target_hang_up(). For a lone collector both do nothing. */
bool ping_target_refresh(struct ping_target *target);
void ping_target_hang_up(struct ping_target *target);

/* Where UDP pings go. */
struct endpoint ping_target_endpoint(const struct ping_target *target);

#endif
