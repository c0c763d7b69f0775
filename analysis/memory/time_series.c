#include "analysis/memory/time_series.h"

#define MAX_POINTS 200

/* Time is divided into this many buckets. Each keeps its lowest and highest point, and the first
 * and last point are kept as well. */
#define BUCKETS ((MAX_POINTS - 2) / 2)

void memory_series_measure(struct memory_series *series, int64_t at_ns)
{
    if (!series->points++)
        series->first_ns = at_ns;
    series->last_ns = at_ns;
}

static bool keep(struct memory_series *series, struct memory_point point)
{
    size_t count = series->kept.count;

    return (count && series->kept.items[count - 1].number >= point.number) ||
           ARRAY_PUSH(series->kept, point);
}

static bool end_bucket(struct memory_series *series)
{
    bool rises = series->low.number < series->high.number;

    return keep(series, rises ? series->low : series->high) &&
           keep(series, rises ? series->high : series->low);
}

bool memory_series_add(struct memory_series *series, struct memory_point point)
{
    int64_t width_ns = (series->last_ns - series->first_ns) / BUCKETS + 1;
    int64_t bucket = (point.at_ns - series->first_ns) / width_ns;

    if (series->points < MAX_POINTS || point.number < 0)
        return keep(series, point);
    if (!series->kept.count && !keep(series, point))
        return false;
    if (!point.number || bucket != series->bucket) {
        if (point.number && !end_bucket(series))
            return false;
        series->low = series->high = point;
        series->bucket = bucket;
    }
    series->low = point.bytes < series->low.bytes ? point : series->low;
    series->high = point.bytes > series->high.bytes ? point : series->high;
    return point.number + 1 < series->points || (end_bucket(series) && keep(series, point));
}
