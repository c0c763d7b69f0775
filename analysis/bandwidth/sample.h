/* One movement of data, of any kind, as the tables of `bandwidth` count it. */
#ifndef ANALYSIS_BANDWIDTH_SAMPLE_H
#define ANALYSIS_BANDWIDTH_SAMPLE_H

#include "analysis/report/report.h"

/* A time counts if at most this part of it is in doubt. */
#define TRAFFIC_DOUBT_DIVISOR 10

#define TRAFFIC_SIZE_CLASSES 52

struct transfer_sample {
    int64_t bytes;
    int64_t start_ns, end_ns; /* it moved within these */
    int64_t time_ns;          /* that it took without waiting, or UNKNOWN if that cannot be told */
    int64_t error_ns;         /* of that, from the clocks */
    bool overstated;          /* it may have ended unnoticed, or had to connect first */
};

/* Class 0 is the empty message, and class c holds the sizes up to two to the power of c - 1. */
static inline size_t traffic_size_class(int64_t bytes)
{
    size_t class = bytes <= 1 ? bytes == 1 : 65 - __builtin_clzll((uint64_t)bytes - 1);
    return MIN(class, TRAFFIC_SIZE_CLASSES - 1);
}

static inline int64_t traffic_class_bytes(size_t class)
{
    return class ? INT64_C(1) << (class - 1) : 0;
}

static inline uint64_t traffic_pair(int src, int dst)
{
    return (uint64_t)src << 32 | (uint32_t)dst;
}

/* Sums are whole numbers, so that the order of the events cannot change them. */
static inline void traffic_accumulate(int64_t *sum, int64_t value)
{
    *sum = MIN(*sum + CLAMP(value, 0, EVENT_MAX_NS), EVENT_MAX_NS);
}

#endif
