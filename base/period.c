#include "base/period.h"

#include "base/array.h"

#define MIN_REPEATS 3
#define SAMPLES 4096

size_t period_find(const uint64_t *inner, size_t count)
{
    size_t inner_count = count - 2 * period_margin(count), best = 0;
    double least = 0.25; /* the share of mismatches that a period must beat */

    for (size_t period = 1; period <= MIN(count / MIN_REPEATS, PERIOD_MAX) && least > 0; period++) {
        size_t tried = MIN(inner_count - period, MAX(SAMPLES, period)), missed = 0;

        for (size_t i = 0; i < tried && (double)missed < least * (double)tried; i++)
            missed += inner[i] != inner[i + period];
        if ((double)missed < least * (double)tried) {
            least = (double)missed / (double)tried;
            best = period;
        }
    }
    return best;
}
