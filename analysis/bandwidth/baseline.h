/* What the network is known to be capable of: an nccl-tests log, or a line rate. */
#ifndef ANALYSIS_BANDWIDTH_BASELINE_H
#define ANALYSIS_BANDWIDTH_BASELINE_H

#include <stdint.h>

#include "base/array.h"
#include "base/error.h"

struct baseline_point {
    int64_t bytes;
    double bus_bytes_per_s; /* out of place */
};

/* All zeroes is empty. */
struct baseline {
    double peak_bytes_per_s;             /* a log's best bus bandwidth out of place, or the rate */
    double in_place_peak_bytes_per_s;    /* NAN if unknown */
    ARRAY(struct baseline_point) points; /* by size; none for a line rate */
};

/* `source` is the path of a log, or else a rate such as 400Gb/s or 25GB/s. Fills in an empty
 * baseline; free it even if this fails. */
int baseline_read(const char *source, struct baseline *baseline, struct error *err);
void baseline_free(struct baseline *baseline);

/* The bus bandwidth for a collective of this size. Between two of a log's sizes, time is linear in
 * size. Above them it is that of the largest, and below them NAN. A line rate holds for any size.
 */
double baseline_at(const struct baseline *baseline, int64_t bytes);

#endif
