/* While a shard has jobs, it asks the others about their parts, each from a thread of its own, so
 * that one which is down delays nothing. */
#ifndef COLLECTOR_SERVER_SHARD_POLLER_H
#define COLLECTOR_SERVER_SHARD_POLLER_H

#include "collector/server/server.h"

struct shard_poller;

/* Borrows the intake, whose shards they are. */
int shard_poller_start(const struct server *server, struct shard_poller **out, struct error *err);
void shard_poller_stop(struct shard_poller *poller);

/* Gives the answers that have come to the intake's runs. */
void shard_poller_poll(struct shard_poller *poller);

#endif
