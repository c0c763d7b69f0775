/* Collectors that share a cluster's nodes. Each knows the list of all, and names a node's own to
 * it. The first keeps the reference clock. */
#ifndef PROTO_SHARDS_H
#define PROTO_SHARDS_H

#include "proto/locate.h"

/* By the name alone. Agents and collectors of all releases must agree on it: never change it. */
uint32_t shard_of(const char *host, size_t count);

struct shard_question {
    const char *address, *token;
    bool wants_parts;
    int timeout_ms;
};

/* Connects if the link is closed, and closes it on failure. The caller frees *reply. */
int shard_ask(struct shard_link *link, const struct shard_question *question,
              Ct__ShardsReply **reply, struct error *err);

#endif
