/* Fits time = latency + bytes / bandwidth to one link's transfers, in fixed memory.
 *
 * Whatever disturbs a transfer makes it slower, so each power of two of size is represented by its
 * lower-quartile transfer. The slope is the median of those between such points (Theil and Sen),
 * and the latency the median of what the slope leaves of their times. */
#ifndef ANALYSIS_BANDWIDTH_LINK_FIT_H
#define ANALYSIS_BANDWIDTH_LINK_FIT_H

#include <stdbool.h>
#include <stdint.h>

struct link_line {
    int64_t latency_ns; /* UNKNOWN if the sizes or the clocks cannot support it */
    double bytes_per_s; /* or NAN, likewise */
    int64_t error_ns;   /* the clocks' largest, in one transfer's time */
    int64_t transfers;  /* all that were added */
    int64_t min_bytes, max_bytes;
    bool overstated; /* some of their times may be too long */
};

struct link_fit;

/* NULL when out of memory. */
struct link_fit *link_fit_create(void);
void link_fit_destroy(struct link_fit *fit);

/* Of many transfers of one size, an evenly spaced part is kept. */
void link_fit_add(struct link_fit *fit, int64_t bytes, int64_t time_ns, int64_t error_ns,
                  bool overstated);

/* Also empties the fit, for the next link. */
struct link_line link_fit_finish(struct link_fit *fit);

#endif
