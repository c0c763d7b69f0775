#include "merge/repair/offset_fit.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/median.h"
#include "merge/clock/offset_bounds.h"

#define MAX_SAMPLES 256

/* Over a shorter time or with fewer samples, a fit finds drift that is not there. */
#define DRIFT_MIN_SPAN_NS (3 * NS_PER_S)
#define DRIFT_MIN_SAMPLES 8

/* The ends of one collective differ by this much even on a single clock. */
#define AGREEMENT_NS (10.0 * NS_PER_US)

struct offset_sample {
    int64_t time_ns, offset_ns;
};

void clock_links_free(struct clock_links *links)
{
    for (size_t i = 0; i < links->all.count; i++) {
        offset_bounds_destroy(links->all.items[i].bounds);
        free(links->all.items[i].samples.items);
    }
    free(links->all.items);
    map_free(&links->by_pair);
}

static struct clock_link *find_link(struct clock_links *links, size_t from, size_t to,
                                    bool is_guess)
{
    struct map_slot *slot =
        map_insert(&links->by_pair, (uint64_t)from << 33 | (uint64_t)to << 1 | is_guess);

    if (slot && !slot->number && ARRAY_RESERVE(links->all, 1)) {
        links->all.items[links->all.count++] =
            (struct clock_link){from,      to,          offset_bounds_create(), INT64_MIN,
                                INT64_MAX, .stride = 1, .is_guess = is_guess};
        slot->number = links->all.count;
    }
    struct clock_link *link = slot && slot->number ? &links->all.items[slot->number - 1] : NULL;

    return link && link->bounds ? link : NULL;
}

/* Keeps evenly spaced samples in fixed memory: when it is full, every second one is dropped. */
static bool add_sample(struct clock_link *link, struct offset_sample sample)
{
    if (link->seen++ % link->stride)
        return true;
    if (link->samples.count == MAX_SAMPLES) {
        link->samples.count /= 2;
        link->stride *= 2;
        for (size_t i = 0; i < link->samples.count; i++)
            link->samples.items[i] = link->samples.items[2 * i];
    }
    return ARRAY_PUSH(link->samples, sample);
}

/* Adds a pair to the link from one operation's clock to the other's. A NULL link means out of
 * memory. */
static bool add_one_way(struct clock_link *link, const struct comm_op *from,
                        const struct comm_op *to)
{
    bool holds_all = op_holds_all(from->attrs.op), done = link;

    if (done && (holds_all || from->attrs.op == OP_SEND) && !to->attrs.end_is_unseen) {
        link->high_ns = MIN(link->high_ns, to->end_ns - from->start_ns);
        done = offset_bounds_add_bound(link->bounds, true, from->start_ns,
                                       to->end_ns - from->start_ns);
    }
    if (done && (holds_all || from->attrs.op == OP_RECV) && !from->attrs.end_is_unseen) {
        link->low_ns = MAX(link->low_ns, to->start_ns - from->end_ns);
        done =
            offset_bounds_add_bound(link->bounds, false, from->end_ns, to->start_ns - from->end_ns);
    }
    return done &&
           (!holds_all || from->attrs.end_is_unseen || to->attrs.end_is_unseen ||
            add_sample(link, (struct offset_sample){from->end_ns, to->end_ns - from->end_ns}));
}

bool clock_links_add(struct clock_links *links, size_t first_clock, const struct comm_op *first,
                     size_t other_clock, const struct comm_op *other, bool is_guess)
{
    if (!op_holds_all(first->attrs.op) && first->attrs.op != OP_SEND)
        return true;
    return add_one_way(find_link(links, first_clock, other_clock, is_guess), first, other) &&
           add_one_way(find_link(links, other_clock, first_clock, is_guess), other, first);
}

static int64_t rounded(double ns)
{
    return llrint(CLAMP(ns, -0x1p59, 0x1p59));
}

int64_t clock_line_apply(const struct clock_line *line, int64_t time_ns)
{
    int64_t offset_ns = line->offset_ns;

    if (line->slope != 0)
        offset_ns += rounded(line->slope * (double)(time_ns - line->origin_ns));
    return time_ns + CLAMP(offset_ns, -2 * EVENT_MAX_NS, 2 * EVENT_MAX_NS);
}

/* How far offset_ns lies above the line at time_ns. */
static double offset_above(const struct clock_line *line, int64_t time_ns, int64_t offset_ns)
{
    return (double)(offset_ns - (clock_line_apply(line, time_ns) - time_ns));
}

static int compare_samples(const void *left, const void *right)
{
    return COMPARE(((const struct offset_sample *)left)->time_ns,
                   ((const struct offset_sample *)right)->time_ns);
}

/* Shifts the line onto the samples' median. Returns that median's standard error. */
static double centre(const struct clock_link *link, struct clock_line *line)
{
    double values[MAX_SAMPLES];
    size_t count = link->samples.count;

    for (size_t i = 0; i < count; i++)
        values[i] =
            offset_above(line, link->samples.items[i].time_ns, link->samples.items[i].offset_ns);
    double middle = median_of_reals(values, count);

    line->offset_ns += rounded(middle);
    for (size_t i = 0; i < count; i++)
        values[i] = fabs(values[i] - middle);
    /* For normal errors the median deviation is 0.67 sigma, and the standard error of a median is
     * 1.25 sigma / sqrt(n). */
    return 1.86 * median_of_reals(values, count) / sqrt((double)count);
}

/* The median slope between samples that lie half the trace apart. */
static double estimate_slope(const struct clock_link *link)
{
    const struct offset_sample *samples = link->samples.items;
    size_t half = link->samples.count / 2;
    double slopes[MAX_SAMPLES];

    for (size_t i = 0; i < half; i++)
        slopes[i] = (double)(samples[i + half].offset_ns - samples[i].offset_ns) /
                    fmax((double)(samples[i + half].time_ns - samples[i].time_ns), 1);
    return median_of_reals(slopes, half);
}

/* Fits the line to the collectives' ends, with drift only if that stands out from their scatter.
 * Returns how far from 0 the offset may be by chance alone. */
static double estimate_from_ends(struct clock_link *link, struct clock_link_fit *fit)
{
    ARRAY_SORT(link->samples, compare_samples);
    struct offset_sample first = link->samples.items[0];
    double span_ns = (double)(link->samples.items[link->samples.count - 1].time_ns - first.time_ns);
    struct clock_line sloped = {first.time_ns, first.offset_ns, 0};

    fit->line = sloped;
    if (span_ns >= DRIFT_MIN_SPAN_NS && link->samples.count >= DRIFT_MIN_SAMPLES) {
        sloped.slope = estimate_slope(link);
        /* The change over the span errs by about four standard errors of the median. */
        fit->shows_drift =
            fabs(sloped.slope) <= OFFSET_BOUNDS_MAX_DRIFT &&
            fabs(sloped.slope) * span_ns > fmax(2.5 * 4 * centre(link, &sloped), AGREEMENT_NS);
    }
    if (fit->shows_drift)
        fit->line = sloped;
    return fmax(2 * centre(link, &fit->line), AGREEMENT_NS);
}

/* Fits the line to the bounds, which is all that messages give. It has drift only if no constant
 * offset satisfies them all. Returns infinity, since any offset within the bounds may be chance. */
static double estimate_from_bounds(const struct clock_link *link,
                                   const struct offset_bounds_fit *band, int64_t first_ns,
                                   struct clock_link_fit *fit)
{
    fit->shows_drift = link->low_ns > link->high_ns &&
                       fabs((double)band->drift_ppb) <= OFFSET_BOUNDS_MAX_DRIFT_PPM * 1e3;
    if (fit->shows_drift)
        fit->line =
            (struct clock_line){first_ns, offset_bounds_apply(link->bounds, first_ns) - first_ns,
                                1 / (1 + (double)band->drift_ppb * 1e-9) - 1};
    else
        fit->line = (struct clock_line){first_ns, link->low_ns / 2 + link->high_ns / 2, 0};
    return INFINITY;
}

/* Shifts the line as little as possible to bring it within the bounds. */
static void keep_inside(const struct offset_bounds *bounds, struct clock_line *line)
{
    double least = -INFINITY, most = INFINITY;

    for (size_t i = 0; i < offset_bounds_corners(bounds); i++) {
        struct offset_bounds_corner corner = offset_bounds_corner(bounds, i);

        least = fmax(least, offset_above(line, corner.time_ns, corner.low_ns));
        most = fmin(most, offset_above(line, corner.time_ns, corner.high_ns));
    }
    line->offset_ns += rounded(CLAMP(0, fmin(least, most), fmax(least, most)));
}

/* The line's largest distance to either bound, plus what the band's own error has beyond its
 * half-width. */
static int64_t error_of(const struct offset_bounds *bounds, const struct offset_bounds_fit *band,
                        const struct clock_line *line, int64_t first_ns, int64_t last_ns)
{
    double farthest = 0, widest = 0;

    for (size_t i = 0; i < offset_bounds_corners(bounds); i++) {
        struct offset_bounds_corner corner = offset_bounds_corner(bounds, i);
        double below = offset_above(line, corner.time_ns, corner.low_ns);
        double above = offset_above(line, corner.time_ns, corner.high_ns);

        if (corner.time_ns < first_ns || corner.time_ns > last_ns)
            continue;
        farthest = fmax(farthest, fmax(fabs(below), fabs(above)));
        widest = fmax(widest, fabs(above - below) / 2);
    }
    return rounded(ceil(farthest + fmax((double)band->error_ns - widest, 0))) + 1;
}

bool clock_link_fit(struct clock_link *link, int64_t first_ns, int64_t last_ns,
                    struct clock_link_fit *fit)
{
    struct offset_bounds_fit band;

    *fit = (struct clock_link_fit){
        {first_ns, CLAMP(0, link->low_ns, link->high_ns), 0}, UNKNOWN, false};
    if (link->low_ns == INT64_MIN || link->high_ns == INT64_MAX)
        return true;
    if (!offset_bounds_fit(link->bounds, first_ns, last_ns, &band))
        return false;
    double chance_ns = link->samples.count ? estimate_from_ends(link, fit)
                                           : estimate_from_bounds(link, &band, first_ns, fit);

    keep_inside(link->bounds, &fit->line);
    /* Do not shift clocks that already agree, as those of one host do. */
    if (!fit->shows_drift && fabs((double)fit->line.offset_ns) <= chance_ns && link->low_ns <= 0 &&
        link->high_ns >= 0)
        fit->line.offset_ns = 0;
    if (!link->is_guess)
        fit->error_ns = error_of(link->bounds, &band, &fit->line, first_ns, last_ns);
    return true;
}
