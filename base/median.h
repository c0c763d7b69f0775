/* Medians. Both functions sort the values in place, and return 0 if there are none. */
#ifndef BASE_MEDIAN_H
#define BASE_MEDIAN_H

#include <stddef.h>
#include <stdint.h>

/* For an even count, the lower of the two middle values, so the result is always one of the
 * values. */
int64_t median_of(int64_t *values, size_t count);

/* For an even count, the mean of the two middle values. */
double median_of_reals(double *values, size_t count);

#endif
