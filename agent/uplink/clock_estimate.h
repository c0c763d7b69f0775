/* The collector's clock as the latest pings show it, for use while the job runs. */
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

/* A ping that contradicts the others replaces them, since a clock has stepped. */
void recent_pings_add(struct recent_pings *recent, const struct ping *ping);

/* The collector's clock minus ours at our now_ns. Needs a ping. */
struct offset_estimate recent_pings_estimate(const struct recent_pings *recent, int64_t now_ns);

#endif
