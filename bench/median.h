#ifndef BENCH_MEDIAN_H
#define BENCH_MEDIAN_H

#include "base/array.h"

static inline int median_compare(const void *a, const void *b)
{
    return COMPARE(*(const double *)a, *(const double *)b);
}

/* Sorts the values. */
static inline double median(double *values, size_t count)
{
    array_sort(values, count, sizeof(*values), median_compare);
    return values[count / 2];
}

#endif
