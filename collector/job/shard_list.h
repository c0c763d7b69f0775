/* The --shards and --shard options: the addresses of all collectors that share a cluster's nodes,
 * and which of them this one is. */
#ifndef COLLECTOR_JOB_SHARD_LIST_H
#define COLLECTOR_JOB_SHARD_LIST_H

#include "proto/message.h"

/* All zeroes means that this collector is not a shard. */
struct shard_list {
    size_t count;
    uint32_t own;
    char *addresses[SHARDS_MAX];
};

/* Parses the values of --shards and --shard, either of which may be NULL. Without `own`, this
 * host's name must be in the list once. Free the list even on failure. */
int shard_list_parse(struct shard_list *shards, const char *list, const char *own,
                     struct error *err);
void shard_list_free(struct shard_list *shards);

/* The port in this shard's own address, or -1 if there is none. */
int shard_list_port(const struct shard_list *shards);

#endif
