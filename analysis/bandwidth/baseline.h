/* Reads --baseline, which says what the network is capable of: an nccl-tests log, or a line
 * rate. */
#ifndef ANALYSIS_BANDWIDTH_BASELINE_H
#define ANALYSIS_BANDWIDTH_BASELINE_H

#include <stdint.h>

#include "base/array.h"
#include "base/error.h"

struct baseline_point {
    int64_t bytes;
    double bus_bytes_per_s; /* of the out-of-place run */
};

/* All zeroes is empty. */
struct baseline {
    double peak_bytes_per_s;          /* the log's best out-of-place bus bandwidth, or the rate */
    double in_place_peak_bytes_per_s; /* NAN if unknown */
    ARRAY(struct baseline_point) points; /* by size; none for a line rate */
};

/* Fills an empty baseline. `source` is the path of a log, or else a rate such as 400Gb/s or 25GB/s.
 * Free the baseline even after a failure. */
int baseline_read(const char *source, struct baseline *baseline, struct error *err);
void baseline_free(struct baseline *baseline);

/* Returns the bus bandwidth to expect of a collective of this size. Between two of the log's sizes,
 * time is interpolated linearly. Above the largest size its bandwidth applies, and below the
 * smallest the result is NAN. A line rate applies to every size. */
double baseline_at(const struct baseline *baseline, int64_t bytes);

#endif
