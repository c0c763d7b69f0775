/* Shards are collectors that divide a cluster's nodes between them. Each knows the addresses of
 * all, and redirects a node to its own shard. The first shard provides the reference clock. */
#ifndef PROTO_SHARDS_H
#define PROTO_SHARDS_H

#include "proto/locate.h"

/* The index of the shard that a host belongs to, computed from its name alone. Agents and
 * collectors of all releases must agree on this function: never change it. */
uint32_t shard_of(const char *host, size_t count);

struct shard_request {
    const char *address, *token;
    bool wants_parts;
    int timeout_ms;
};

/* Makes the Shards call. Connects first if the link is closed, and closes it on failure. The caller
 * frees *reply with message_free(). */
int shard_ask(struct rpc_link *link, const struct shard_request *params, Ct__ShardsReply **reply,
              struct error *err);

#endif
