#include "base/median.h"

#include "base/array.h"

#define INSERTION_SORT_UP_TO 32

static int compare_numbers(const void *left, const void *right)
{
    return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

static int compare_reals(const void *left, const void *right)
{
    return COMPARE(*(const double *)left, *(const double *)right);
}

static void insertion_sort(int64_t *values, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        int64_t moving = values[i];
        size_t at = i;

        for (; at && moving < values[at - 1]; at--)
            values[at] = values[at - 1];
        values[at] = moving;
    }
}

int64_t median_of(int64_t *values, size_t count)
{
    if (count <= INSERTION_SORT_UP_TO)
        insertion_sort(values, count);
    else
        array_sort(values, count, sizeof(*values), compare_numbers);
    return count ? values[(count - 1) / 2] : 0;
}

double median_of_reals(double *values, size_t count)
{
    array_sort(values, count, sizeof(*values), compare_reals);
    return count ? (values[(count - 1) / 2] + values[count / 2]) / 2 : 0;
}
