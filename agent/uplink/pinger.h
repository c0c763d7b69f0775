/* Pings the collector from a thread of its own: in a burst at the start, steadily after, and in a
 * burst when asked to cover the end. */
#ifndef AGENT_UPLINK_PINGER_H
#define AGENT_UPLINK_PINGER_H

#include "agent/drain/batch_builder.h"
#include "agent/uplink/discovery.h"

/* Outlives connections, and keeps the pings that have not been collected. */
struct pinger;

/* NULL when out of memory. */
struct pinger *pinger_create(void);
void pinger_destroy(struct pinger *pinger);

/* Borrows the connection until pinger_stop(). One thread calls these two. */
void pinger_start(struct pinger *pinger, const struct connection *connection);
void pinger_stop(struct pinger *pinger);

/* Instead, and from the same thread: pings the first shard, whether or not the node's own is up,
 * and finds it again after a restart. Repeating the call changes nothing. */
void pinger_follow(struct pinger *pinger, const struct contact *first_shard);

/* Whether the pings so far bound the clock well up to time_ns. If not, it hurries. */
bool pinger_covers(struct pinger *pinger, int64_t time_ns);

/* The collector's clock minus ours, now, from the latest pings. False while it is unknown. Any
 * thread may call it. */
bool pinger_offset(struct pinger *pinger, int64_t *offset_ns);

void pinger_collect(struct pinger *pinger, struct batch_builder *batch);

#endif
