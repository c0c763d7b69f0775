#include "analysis/bandwidth/link_fit.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/bandwidth/sample.h"
#include "base/median.h"

#define KEPT_PER_SIZE 128

/* Without a slope, only a message this small is taken to be all latency. */
#define TINY_BYTES 256

struct point {
    double bytes, time_ns;
};

struct size_class {
    struct point kept[KEPT_PER_SIZE];
    size_t count;
    uint64_t seen;
    unsigned halvings; /* one in two to this power is kept */
};

struct link_fit {
    struct size_class classes[TRAFFIC_SIZE_CLASSES];
    struct link_line line;
};

struct link_fit *link_fit_create(void)
{
    return calloc(1, sizeof(struct link_fit));
}

void link_fit_destroy(struct link_fit *fit)
{
    free(fit);
}

static void keep(struct size_class *class, struct point point)
{
    if (class->seen++ % (UINT64_C(1) << class->halvings))
        return;
    if (class->count == KEPT_PER_SIZE) {
        class->count /= 2;
        class->halvings++;
        for (size_t i = 0; i < class->count; i++)
            class->kept[i] = class->kept[2 * i];
    }
    class->kept[class->count++] = point;
}

void link_fit_add(struct link_fit *fit, int64_t bytes, int64_t time_ns, int64_t error_ns,
                  bool overstated)
{
    struct link_line *line = &fit->line;

    line->overstated |= overstated;
    line->min_bytes = line->transfers++ ? MIN(line->min_bytes, bytes) : bytes;
    line->max_bytes = MAX(line->max_bytes, bytes);
    line->error_ns = MAX(line->error_ns, error_ns);
    keep(&fit->classes[traffic_size_class(bytes)], (struct point){(double)bytes, (double)time_ns});
}

static int compare_paces(const void *left, const void *right)
{
    const struct point *a = left, *b = right;
    double a_pace = a->time_ns / fmax(a->bytes, 1), b_pace = b->time_ns / fmax(b->bytes, 1);

    return a_pace != b_pace ? COMPARE(a_pace, b_pace) : COMPARE(a->bytes, b->bytes);
}

/* In nanoseconds a byte. Two points tell it if one is large, and both their sizes and their times
 * are well apart. */
static double find_slope(const struct point *points, size_t count, double error_ns)
{
    double slopes[TRAFFIC_SIZE_CLASSES * TRAFFIC_SIZE_CLASSES / 2];
    size_t found = 0;

    for (const struct point *high = points; high < points + count; high++) {
        for (const struct point *low = points; low < high; low++) {
            double more_ns = high->time_ns - low->time_ns;

            if (high->bytes > LARGE_TRANSFER_BYTES && high->bytes >= 2 * low->bytes &&
                more_ns > TRAFFIC_DOUBT_DIVISOR * error_ns &&
                more_ns * TRAFFIC_DOUBT_DIVISOR > high->time_ns)
                slopes[found++] = more_ns / (high->bytes - low->bytes);
        }
    }
    return found ? median_of_reals(slopes, found) : NAN;
}

/* From the points whose time is mostly latency, since in others the slope's error would swamp it.
 */
static double find_latency(const struct point *points, size_t count, double slope)
{
    double rests[TRAFFIC_SIZE_CLASSES];
    size_t found = 0;

    for (const struct point *point = points; point < points + count; point++) {
        double moving_ns = isnan(slope) ? 0 : point->bytes * slope;

        if (point->bytes <= (isnan(slope) ? TINY_BYTES : LARGE_TRANSFER_BYTES) &&
            2 * moving_ns <= point->time_ns)
            rests[found++] = point->time_ns - moving_ns;
    }
    return found ? median_of_reals(rests, found) : NAN;
}

struct link_line link_fit_finish(struct link_fit *fit)
{
    struct link_line line = fit->line;
    struct point points[TRAFFIC_SIZE_CLASSES];
    size_t count = 0;

    for (size_t i = 0; i < TRAFFIC_SIZE_CLASSES; i++) {
        struct size_class *class = &fit->classes[i];

        array_sort(class->kept, class->count, sizeof(*class->kept), compare_paces);
        if (class->count)
            points[count++] = class->kept[class->count / 4];
        class->count = class->seen = class->halvings = 0;
    }
    double slope = find_slope(points, count, (double)line.error_ns);
    double latency_ns = find_latency(points, count, slope);

    line.bytes_per_s = 1e9 / slope;
    line.latency_ns = latency_ns > 2 * (double)line.error_ns ? llround(latency_ns) : UNKNOWN;
    fit->line = (struct link_line){0};
    return line;
}
