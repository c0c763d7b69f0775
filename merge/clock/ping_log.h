/* Keeps one clock's pings to one reference, and finds the steps (sudden jumps) of either clock. Not
 * thread-safe.
 *
 * A step shows as a contradiction: a ping that no steadily drifting clock can reconcile with the
 * pings before it. Network delay only loosens a ping's bounds (see offset_bounds.h), so delay is
 * never mistaken for a step. */
#ifndef MERGE_CLOCK_PING_LOG_H
#define MERGE_CLOCK_PING_LOG_H

#include "base/array.h"
#include "proto/ping.h"

/* All zeroes is empty. Release it with free(log.pings.items). */
struct ping_log {
    ARRAY(struct ping) pings;
    size_t thinned; /* how many the last thinning left */
    /* How much more often the clock went back than the reference did, in the order of adding. */
    int64_t descents;
};

/* The pings between two steps. They are borrowed from the log, and valid until it changes. */
struct ping_run {
    const struct ping *pings;
    size_t count;
};

typedef ARRAY(struct ping_run) ping_runs;

/* Adds a ping, in any order. Now and then, pings whose bounds are implied by others are dropped to
 * save memory. Returns false when out of memory. */
bool ping_log_add(struct ping_log *log, struct ping ping);

/* Splits the log at its steps, and gives the runs in the order in which they happened. A ping that
 * could lie on either side of a step is in no run. The caller frees runs->items. Returns false when
 * out of memory. */
bool ping_log_split(struct ping_log *log, ping_runs *runs);

#endif
