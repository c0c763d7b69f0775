/* A running estimate of the offset between the collector's clock and ours, from the latest pings.
 * It places capture windows while the job runs; traces are aligned later, from all pings
 * (merge/clock/). The caller does any locking. */
#ifndef AGENT_UPLINK_CLOCK_ESTIMATE_H
#define AGENT_UPLINK_CLOCK_ESTIMATE_H

#include <stddef.h>

#include "proto/ping.h"

#define RECENT_PINGS 128

/* All zeroes is empty. */
struct recent_pings {
    struct offset_estimate {
        int64_t time_ns, offset_ns, error_ns;
    } items[RECENT_PINGS]; /* the oldest first */
    size_t count;
};

/* Adds a ping. If it contradicts the earlier ones, a clock has stepped, and they are discarded. */
void recent_pings_add(struct recent_pings *recent, const struct ping *ping);

/* Estimates the collector's clock minus ours at now_ns on our clock. There must be at least one
 * ping. */
struct offset_estimate recent_pings_estimate(const struct recent_pings *recent, int64_t now_ns);

#endif
