/* Finds the job's collector, or on rank 0's node starts one. It tries, in order: the collector that
 * the user named, the job's own contact file (here, or beside the timeline), and the contact file
 * for any job. */
#ifndef AGENT_UPLINK_DISCOVERY_H
#define AGENT_UPLINK_DISCOVERY_H

#include "agent/ipc/rendezvous.h"
#include "proto/rpc_client.h"
#include "store/batch.h"

/* A collector that has accepted the job. */
struct connection {
    struct rpc_channel *channel;
    struct endpoint endpoint;
    Ct__Welcome *welcome;
};

void connection_close(struct connection *connection);

/* What a node says of its commands. */
struct node_claims {
    struct run_claim items[CLAIMS_PER_NODE];
    size_t count;
    int64_t since_ns; /* when the first came */
};

/* Set `source` and keep `claims` up to date; the rest starts as zeroes. */
struct discovery {
    const struct batch_source *source;
    struct node_claims claims;
    int rounds;
    bool found_before;
    bool warned_of_distrust;
    bool given_is_busy;
    bool sees_collector; /* through a contact file, without reaching it */
    bool tried_starting;
    int started_pid; /* of the collector that it started, for the caller to reap */
    struct contact started;
    struct contact own_shard, first_shard; /* no addresses until a shard has answered */
    struct buffer said; /* lines for the user from that collector's start; the caller empties it */
};

/* Tries each way once. -EACCES and -ENOTSUP mean that trying again will not help. */
int discovery_connect(struct discovery *search, const struct destination *destination,
                      struct connection *connection, struct error *err);

#endif
