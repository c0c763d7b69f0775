/* One clock's pings to one reference, and where they show that either clock stepped.
 *
 * A step is a contradiction: a ping that no steadily drifting clock can reconcile with those before
 * it. Delay only loosens a ping's bounds, so it never causes one. */
#ifndef MERGE_CLOCK_PING_LOG_H
#define MERGE_CLOCK_PING_LOG_H

#include "base/array.h"
#include "proto/ping.h"

/* All zeroes is empty. Release it with free(log.pings.items). */
struct ping_log {
    ARRAY(struct ping) pings;
    size_t thinned;   /* how many the last thinning left */
    int64_t descents; /* in the order of adding: how much more often the clock went back than the
                         reference */
};

/* Pings between two steps, borrowed from the log until it changes. */
struct ping_run {
    const struct ping *pings;
    size_t count;
};

typedef ARRAY(struct ping_run) ping_runs;

/* In any order. Pings that others imply are dropped now and then. False when out of memory. */
bool ping_log_add(struct ping_log *log, struct ping ping);

/* Gives the runs in the order in which they happened. A ping that could lie on either side of a
 * step is in none. False when out of memory. */
bool ping_log_split(struct ping_log *log, ping_runs *runs);

#endif
