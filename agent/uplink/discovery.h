/* Finds the job's collector for a node agent, or on rank 0's node starts one. It tries the
 * collector that the user named, then the contact files in the order of proto/locate.h, and starts
 * a collector only if none takes the job. With shards, it follows the redirection to this node's
 * own. Blocks; only the uplink's thread calls it. */
#ifndef AGENT_UPLINK_DISCOVERY_H
#define AGENT_UPLINK_DISCOVERY_H

#include "agent/ipc/rendezvous.h"
#include "proto/rpc_client.h"
#include "store/batch.h"

/* A connection to a collector that has accepted the job. All zeroes is closed. */
struct agent_link {
    struct rpc_channel *channel;
    struct endpoint endpoint;
    Ct__Welcome *welcome;
};

void agent_link_close(struct agent_link *connection);

/* The claims of this node's commands, by which the collector tells apart jobs of one name. */
struct node_claims {
    struct run_claim items[CLAIMS_PER_NODE];
    size_t count;
    int64_t since_ns; /* when the first command started */
};

/* Set `source` and keep `claims` up to date; the rest starts as zeroes. */
struct discovery {
    const struct batch_source *source;
    struct node_claims claims;
    /* Consecutive timeouts, each of which lengthens the next try. */
    int rounds;
    /* The job has had a collector, so no second one may be started. */
    bool found_before;
    bool warned_of_distrust;
    /* The collector that the user named serves another job. */
    bool given_is_busy;
    bool sees_collector; /* a contact file shows a live collector that we cannot reach */
    bool tried_starting;
    int started_pid; /* of the collector that it started, for the caller to reap */
    struct contact started;
    struct contact own_shard, first_shard; /* no addresses until a shard has answered */
    struct buffer said;                    /* messages for the user; the caller empties it */
};

/* Makes one attempt at each way of finding a collector. On success the caller closes `connection`.
 * After -EACCES or -ENOTSUP, trying again will not help. */
int discovery_connect(struct discovery *search, const struct destination *destination,
                      struct agent_link *connection, struct error *err);

#endif
