#include "analysis/memory/time_series.h"

#define MAX_POINTS 200

/* Each gives its lowest and its highest point. The first and the last come on top. */
#define BUCKETS ((MAX_POINTS - 2) / 2)

void memory_series_measure(struct memory_series *course, int64_t at_ns)
{
    if (!course->points++)
        course->first_ns = at_ns;
    course->last_ns = at_ns;
}

static bool keep(struct memory_series *course, struct memory_point point)
{
    size_t count = course->kept.count;

    return (count && course->kept.items[count - 1].number >= point.number) ||
           ARRAY_PUSH(course->kept, point);
}

static bool end_bucket(struct memory_series *course)
{
    bool rises = course->low.number < course->high.number;

    return keep(course, rises ? course->low : course->high) &&
           keep(course, rises ? course->high : course->low);
}

bool memory_series_draw(struct memory_series *course, struct memory_point point)
{
    int64_t width_ns = (course->last_ns - course->first_ns) / BUCKETS + 1;
    int64_t bucket = (point.at_ns - course->first_ns) / width_ns;

    if (course->points < MAX_POINTS || point.number < 0)
        return keep(course, point);
    if (!course->kept.count && !keep(course, point))
        return false;
    if (!point.number || bucket != course->bucket) {
        if (point.number && !end_bucket(course))
            return false;
        course->low = course->high = point;
        course->bucket = bucket;
    }
    course->low = point.bytes < course->low.bytes ? point : course->low;
    course->high = point.bytes > course->high.bytes ? point : course->high;
    return point.number + 1 < course->points || (end_bucket(course) && keep(course, point));
}
