/* Fits time = latency + bytes / bandwidth to one link's transfers, in fixed memory.
 *
 * Transfers are classed by size, in powers of two. Any disturbance makes a transfer slower, so each
 * class is represented by its lower-quartile transfer. The slope is the median of the slopes
 * between those points (the Theil-Sen estimator), and the latency is the median of the time that
 * the slope leaves unexplained. */
#ifndef ANALYSIS_BANDWIDTH_LINK_FIT_H
#define ANALYSIS_BANDWIDTH_LINK_FIT_H

#include "analysis/links/links.h"

#define SIZE_CLASSES 52
#define LINK_FIT_KEPT 128

/* Class 0 is the empty message, and class c holds the sizes up to 2 to the power of c - 1. */
static inline size_t size_class_of(int64_t bytes)
{
    size_t class = bytes <= 1 ? bytes == 1 : 65 - __builtin_clzll((uint64_t)bytes - 1);
    return MIN(class, SIZE_CLASSES - 1);
}

struct link_line {
    int64_t latency_ns; /* UNKNOWN if the sizes or the clock error do not allow an estimate */
    double bytes_per_s; /* NAN in the same case */
    int64_t error_ns;   /* the largest clock error in one transfer's time */
    int64_t transfers;  /* how many were added */
    int64_t min_bytes, max_bytes;
    bool overstated; /* some of their times may be too long */
};

struct fit_point {
    double bytes, time_ns;
};

struct size_class {
    struct fit_point kept[LINK_FIT_KEPT];
    size_t count;
    uint64_t seen;
    unsigned halvings; /* one transfer in 2 to this power is kept */
};

/* All zeroes is empty. It takes about 100 KB. */
struct link_fit {
    struct size_class classes[SIZE_CLASSES];
    struct link_line line;
};

/* Ignores a sample that is not timed. Of many in one class, an evenly spaced subset is kept. */
void link_fit_add(struct link_fit *fit, const struct link_sample *sample);

/* Returns the fitted line, and empties the fit for the next link. */
struct link_line link_fit_finish(struct link_fit *fit);

#endif
