/* The shards of which this collector is one. */
#ifndef COLLECTOR_JOB_SHARD_LIST_H
#define COLLECTOR_JOB_SHARD_LIST_H

#include "proto/message.h"

/* All zeroes is a collector on its own. */
struct shard_list {
    size_t count;
    uint32_t own;
    char *addresses[SHARDS_MAX];
};

/* Takes --shards and --shard, which may be NULL. Free the list even if this fails. */
int shard_list_parse(struct shard_list *shards, const char *list, const char *own,
                     struct error *err);
void shard_list_free(struct shard_list *shards);

/* The port in this shard's own address, or -1. */
int shard_list_port(const struct shard_list *shards);

#endif
