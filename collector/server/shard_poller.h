/* While a shard has jobs, it regularly asks the other shards how far their parts of each job have
 * come (collector/job/shard_progress.h). Each request runs on a thread of its own, so that a shard
 * which is down delays nothing. */
#ifndef COLLECTOR_SERVER_SHARD_POLLER_H
#define COLLECTOR_SERVER_SHARD_POLLER_H

#include "collector/server/server.h"
#include "proto/shards.h"

struct polled_shard {
    struct shard_request request;
    struct rpc_link link;
    struct background_thread thread;
    Ct__ShardsReply *reply;
    int64_t asked_ns;
    int64_t failing_ns; /* since when it has not answered, or 0 */
    bool has_warned;
};

/* Set the server, whose options list the shards, if any; the rest starts as zeroes. */
struct shard_poller {
    const struct server *server;
    struct polled_shard all[SHARDS_MAX];
};

/* Waits for the requests that are under way, and closes the connections. */
void shard_poller_close(struct shard_poller *poller);

/* Passes the replies that have arrived to the server's jobs, and sends the requests that are
 * due. */
void shard_poller_poll(struct shard_poller *poller);

#endif
