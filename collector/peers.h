/* While a shard has jobs, it asks the others about their parts, each from a thread of its own, so
 * that one which is down delays nothing. */
#ifndef COLLECTOR_PEERS_H
#define COLLECTOR_PEERS_H

#include "collector/intake.h"

struct peers;

/* Borrows the intake, whose shards they are. */
int peers_start(const struct intake *intake, struct peers **out, struct error *err);
void peers_stop(struct peers *peers);

/* Gives the answers that have come to the intake's runs. */
void peers_tend(struct peers *peers);

#endif
