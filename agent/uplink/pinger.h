/* Pings the collector from a background thread, to measure this node's clock against it. It pings
 * in a burst at the start, then ten times a second, and in another burst when asked to cover the
 * end of the job.
 *
 * The thread that calls pinger_start(), pinger_stop() and pinger_follow() must be the same. Any
 * thread may call the other functions. */
#ifndef AGENT_UPLINK_PINGER_H
#define AGENT_UPLINK_PINGER_H

#include "agent/drain/batch_builder.h"
#include "agent/uplink/discovery.h"

/* A pinger outlives connections, and keeps its pings until they are collected. */
struct pinger;

/* NULL when out of memory. */
struct pinger *pinger_create(void);
void pinger_destroy(struct pinger *pinger);

/* Starts pinging an unsharded collector. Borrows the connection until pinger_stop(). */
void pinger_start(struct pinger *pinger, const struct agent_link *connection);
void pinger_stop(struct pinger *pinger);

/* Used instead with shards: pings the first shard, even while this node's own is down, and finds it
 * again after a restart. Repeating the call changes nothing. */
void pinger_follow(struct pinger *pinger, const struct contact *first_shard);

/* Whether there are enough pings to align events up to time_ns. If not, it starts a burst. */
bool pinger_covers(struct pinger *pinger, int64_t time_ns);

/* Gives the collector's clock minus ours, now, from the latest pings. False while that is
 * unknown. */
bool pinger_offset(struct pinger *pinger, int64_t *offset_ns);

/* Moves the pings made since the last call into the batch. */
void pinger_collect(struct pinger *pinger, struct batch_builder *batch);

#endif
