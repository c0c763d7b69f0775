/* Medians. Each sorts the values, and gives 0 if there are none. */
#ifndef BASE_MEDIAN_H
#define BASE_MEDIAN_H

#include <stddef.h>
#include <stdint.h>

/* The lower of two in the middle, so always one of the values. */
int64_t median_of(int64_t *values, size_t count);

/* The mean of two in the middle. */
double median_of_reals(double *values, size_t count);

#endif
