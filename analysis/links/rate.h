/* Computes rates as bytes over busy time, and decides whether a link is slow. Pure; thread-safe. */
#ifndef ANALYSIS_LINKS_RATE_H
#define ANALYSIS_LINKS_RATE_H

#include "analysis/report/report.h"
#include "base/clock.h"

/* A time counts as measured if at most 1 / DOUBT_DIVISOR of it is uncertain, from clock error or
 * from possible waiting. Otherwise it only gives a lower bound on the rate. */
#define DOUBT_DIVISOR 10

/* A single delay of this length, as the scheduler can cause, never makes a link slow. */
#define HICCUP_NS (5 * NS_PER_MS)

/* Adds to a sum without overflow; negative values count as 0. Sums are integers, so that the order
 * of the events cannot change them. */
static inline void rate_accumulate(int64_t *sum, int64_t value)
{
    *sum = MIN(*sum + CLAMP(value, 0, EVENT_MAX_NS), EVENT_MAX_NS);
}

/* All zeroes is empty. */
struct rate {
    double bytes;
    int64_t busy_ns, until_ns; /* the time in use, and the end of the latest interval */
};

/* Adds a transfer. Transfers must come in order of start, and overlapping time counts once. */
void rate_add_interval(struct rate *rate, int64_t bytes, int64_t start_ns, int64_t end_ns);

/* Adds a transfer whose time overlaps no other's. */
void rate_add_time(struct rate *rate, int64_t bytes, int64_t busy_ns);

/* Returns whole bytes per second, or NAN if there are no bytes or no time. */
double rate_of(const struct rate *rate);

/* The sums for one link. */
struct link_tally {
    struct link link;
    struct rate measured;   /* transfers whose time is the link's own */
    struct rate large, any; /* lower bounds, from all large transfers and from all transfers */
    struct rate waited;     /* sends that may have waited for their receiver, without that wait */
    int64_t excused_ns;     /* the part of the measured time that may not be the link's fault */
    double likely_bytes_per_s; /* what a link that was too fast to time would sustain; or 0 */
    double burst_bytes_per_s;  /* the kernel's delivery rate for its sockets; or 0 */
    double socket_bytes_per_s; /* what its sockets measured, even if it does not use that; or 0 */
    bool is_judged;            /* it crosses the network, so it can be called slow */
};

/* Whether the rate is a measurement and not just a bound. Sends that waited are often the slower
 * ones, so the others must have carried most of the bytes. */
static inline bool link_tally_is_measured(const struct link_tally *tally)
{
    return tally->measured.busy_ns && tally->measured.bytes > tally->waited.bytes;
}

/* The rate of the measured transfers, or else the best lower bound. */
double link_tally_rate(const struct link_tally *tally);

/* Returns the link's row. It is slow only if it stays below slow_bytes_per_s with every uncertainty
 * resolved in its favour. */
struct link link_tally_judge(const struct link_tally *tally, double slow_bytes_per_s);

#endif
