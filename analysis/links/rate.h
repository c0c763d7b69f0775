/* Bytes over time, and which rates count as slow. */
#ifndef ANALYSIS_LINKS_RATE_H
#define ANALYSIS_LINKS_RATE_H

#include "analysis/report/report.h"
#include "base/clock.h"

/* One delay of this length, as from the scheduler, never makes a link slow. */
#define HICCUP_NS (5 * NS_PER_MS)

/* All zeroes is empty. */
struct rate {
    double bytes;
    int64_t busy_ns, until_ns;
};

/* Intervals come in the order of their starts, and only their union counts. */
void rate_add_interval(struct rate *rate, int64_t bytes, int64_t start_ns, int64_t end_ns);

/* For a time that overlaps no other. */
void rate_add_time(struct rate *rate, int64_t bytes, int64_t busy_ns);

/* In whole bytes a second, or NAN. */
double rate_of(const struct rate *rate);

/* What is known of one link. */
struct link_tally {
    struct link link;
    struct rate measured, large, any;
    struct rate waited; /* sends that may have waited for their receivers, less that time */
    int64_t excused_ns; /* of the measured time, what may not be the link's doing */
    bool is_judged;     /* it crosses the network */
};

void link_tally_count(struct link_tally *tally, int64_t bytes);

/* Sends that waited are often the slower ones, so the others must be the greater part. */
static inline bool link_tally_is_measured(const struct link_tally *tally)
{
    return tally->measured.busy_ns && tally->measured.bytes > tally->waited.bytes;
}

/* The rate of its measured transfers, or else a lower bound. */
double link_tally_rate(const struct link_tally *tally);

/* With its rate, and whether that is below slow_bytes_per_s beyond doubt. */
struct link link_tally_judge(const struct link_tally *tally, double slow_bytes_per_s);

#endif
