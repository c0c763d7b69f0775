#include "analysis/bandwidth/link_fit.h"

#include <math.h>

#include "base/median.h"

/* Without a slope, only the time of a message this small is taken to be pure latency. */
#define TINY_BYTES 256

static void keep(struct size_class *class, struct fit_point point)
{
    if (class->seen++ % (UINT64_C(1) << class->halvings))
        return;
    if (class->count == LINK_FIT_KEPT) {
        class->count /= 2;
        class->halvings++;
        for (size_t i = 0; i < class->count; i++)
            class->kept[i] = class->kept[2 * i];
    }
    class->kept[class->count++] = point;
}

void link_fit_add(struct link_fit *fit, const struct link_sample *sample)
{
    if (!sample->timed)
        return;
    struct link_line *line = &fit->line;
    int64_t bytes = sample->bytes / sample->parts, time_ns = link_sample_ns(sample) / sample->parts;

    line->overstated |= sample->overstated;
    line->min_bytes = line->transfers++ ? MIN(line->min_bytes, bytes) : bytes;
    line->max_bytes = MAX(line->max_bytes, bytes);
    line->error_ns = MAX(line->error_ns, sample->error_ns);
    keep(&fit->classes[size_class_of(bytes)], (struct fit_point){(double)bytes, (double)time_ns});
}

static int compare_ns_per_byte(const void *left, const void *right)
{
    const struct fit_point *a = left, *b = right;
    double a_pace = a->time_ns / fmax(a->bytes, 1), b_pace = b->time_ns / fmax(b->bytes, 1);

    return a_pace != b_pace ? COMPARE(a_pace, b_pace) : COMPARE(a->bytes, b->bytes);
}

/* Returns nanoseconds per byte, or NAN. Two points give a slope only if one is large, and both
 * their sizes and their times are well apart. */
static double find_slope(const struct fit_point *points, size_t count, double error_ns)
{
    double slopes[SIZE_CLASSES * SIZE_CLASSES / 2];
    size_t found = 0;

    for (const struct fit_point *high = points; high < points + count; high++) {
        for (const struct fit_point *low = points; low < high; low++) {
            double more_ns = high->time_ns - low->time_ns;

            if (high->bytes > LARGE_TRANSFER_BYTES && high->bytes >= 2 * low->bytes &&
                more_ns > DOUBT_DIVISOR * error_ns && more_ns * DOUBT_DIVISOR > high->time_ns)
                slopes[found++] = more_ns / (high->bytes - low->bytes);
        }
    }
    return found ? median_of_reals(slopes, found) : NAN;
}

/* Returns the latency, or NAN. It uses only points whose time is mostly latency, since in the
 * others the slope's error would swamp it. */
static double find_latency(const struct fit_point *points, size_t count, double slope)
{
    double rests[SIZE_CLASSES];
    size_t found = 0;

    for (const struct fit_point *point = points; point < points + count; point++) {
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
    struct fit_point points[SIZE_CLASSES];
    size_t count = 0;

    for (size_t i = 0; i < SIZE_CLASSES; i++) {
        struct size_class *class = &fit->classes[i];

        array_sort(class->kept, class->count, sizeof(*class->kept), compare_ns_per_byte);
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
