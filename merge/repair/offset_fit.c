#include "merge/repair/offset_fit.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/median.h"
#include "merge/clock/offset_bounds.h"
#include "merge/repair/pairing.h"

#define MAX_SAMPLES 256

/* Over less than this, a fit finds drift that is not there. */
#define DRIFT_MIN_SPAN_NS (3 * NS_PER_S)
#define DRIFT_MIN_SAMPLES 8

/* The ends of one collective differ by this much on one clock too. */
#define AGREEMENT_NS (10.0 * NS_PER_US)

struct tie_sample {
    int64_t time_ns, offset_ns;
};

void clock_links_free(struct clock_links *ties)
{
    for (size_t i = 0; i < ties->all.count; i++) {
        offset_bounds_destroy(ties->all.items[i].corridor);
        free(ties->all.items[i].samples.items);
    }
    free(ties->all.items);
    map_free(&ties->by_pair);
}

static struct clock_link *find_tie(struct clock_links *ties, size_t from, size_t to, bool is_guess)
{
    struct map_slot *slot =
        map_insert(&ties->by_pair, (uint64_t)from << 33 | (uint64_t)to << 1 | is_guess);

    if (slot && !slot->number && ARRAY_RESERVE(ties->all, 1)) {
        ties->all.items[ties->all.count++] =
            (struct clock_link){from,      to,          offset_bounds_create(), INT64_MIN,
                                INT64_MAX, .stride = 1, .is_guess = is_guess};
        slot->number = ties->all.count;
    }
    struct clock_link *tie = slot && slot->number ? &ties->all.items[slot->number - 1] : NULL;

    return tie && tie->corridor ? tie : NULL;
}

static bool add_sample(struct clock_link *tie, struct tie_sample sample)
{
    if (tie->seen++ % tie->stride)
        return true;
    if (tie->samples.count == MAX_SAMPLES) {
        tie->samples.count /= 2;
        tie->stride *= 2;
        for (size_t i = 0; i < tie->samples.count; i++)
            tie->samples.items[i] = tie->samples.items[2 * i];
    }
    return ARRAY_PUSH(tie->samples, sample);
}

static bool add_one_way(struct clock_link *tie, const struct operation *from,
                        const struct operation *to)
{
    bool holds_all = op_holds_all(from->facts.op), done = tie;

    if (done && (holds_all || from->facts.op == OP_SEND) && !to->facts.end_is_unseen) {
        tie->high_ns = MIN(tie->high_ns, to->end_ns - from->start_ns);
        done = offset_bounds_add_bound(tie->corridor, true, from->start_ns,
                                       to->end_ns - from->start_ns);
    }
    if (done && (holds_all || from->facts.op == OP_RECV) && !from->facts.end_is_unseen) {
        tie->low_ns = MAX(tie->low_ns, to->start_ns - from->end_ns);
        done = offset_bounds_add_bound(tie->corridor, false, from->end_ns,
                                       to->start_ns - from->end_ns);
    }
    return done && (!holds_all || from->facts.end_is_unseen || to->facts.end_is_unseen ||
                    add_sample(tie, (struct tie_sample){from->end_ns, to->end_ns - from->end_ns}));
}

bool clock_links_add(struct clock_links *ties, size_t first_clock, const struct operation *first,
                     size_t other_clock, const struct operation *other, bool is_guess)
{
    if (!op_holds_all(first->facts.op) && first->facts.op != OP_SEND)
        return true;
    return add_one_way(find_tie(ties, first_clock, other_clock, is_guess), first, other) &&
           add_one_way(find_tie(ties, other_clock, first_clock, is_guess), other, first);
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

static double offset_above(const struct clock_line *line, int64_t time_ns, int64_t offset_ns)
{
    return (double)(offset_ns - (clock_line_apply(line, time_ns) - time_ns));
}

static int compare_samples(const void *left, const void *right)
{
    return COMPARE(((const struct tie_sample *)left)->time_ns,
                   ((const struct tie_sample *)right)->time_ns);
}

/* Moves the line to the samples' median. Returns that median's standard error. */
static double centre(const struct clock_link *tie, struct clock_line *line)
{
    double values[MAX_SAMPLES];
    size_t count = tie->samples.count;

    for (size_t i = 0; i < count; i++)
        values[i] =
            offset_above(line, tie->samples.items[i].time_ns, tie->samples.items[i].offset_ns);
    double middle = median_of_reals(values, count);

    line->offset_ns += rounded(middle);
    for (size_t i = 0; i < count; i++)
        values[i] = fabs(values[i] - middle);
    /* For normal errors, the median deviation is 0.67 sigma, and a median errs by 1.25 of them. */
    return 1.86 * median_of_reals(values, count) / sqrt((double)count);
}

/* The median slope between samples that lie half the trace apart. */
static double estimate_slope(const struct clock_link *tie)
{
    const struct tie_sample *samples = tie->samples.items;
    size_t half = tie->samples.count / 2;
    double slopes[MAX_SAMPLES];

    for (size_t i = 0; i < half; i++)
        slopes[i] = (double)(samples[i + half].offset_ns - samples[i].offset_ns) /
                    fmax((double)(samples[i + half].time_ns - samples[i].time_ns), 1);
    return median_of_reals(slopes, half);
}

/* Returns how far the offset may be from 0 by chance. */
static double estimate_from_ends(struct clock_link *tie, struct clock_link_fit *fit)
{
    ARRAY_SORT(tie->samples, compare_samples);
    struct tie_sample first = tie->samples.items[0];
    double span_ns = (double)(tie->samples.items[tie->samples.count - 1].time_ns - first.time_ns);
    struct clock_line sloped = {first.time_ns, first.offset_ns, 0};

    fit->line = sloped;
    if (span_ns >= DRIFT_MIN_SPAN_NS && tie->samples.count >= DRIFT_MIN_SAMPLES) {
        sloped.slope = estimate_slope(tie);
        /* The change over the span errs by about four standard errors of the median. */
        fit->shows_drift =
            fabs(sloped.slope) <= OFFSET_BOUNDS_MAX_DRIFT_PPM * 1e-6 &&
            fabs(sloped.slope) * span_ns > fmax(2.5 * 4 * centre(tie, &sloped), AGREEMENT_NS);
    }
    if (fit->shows_drift)
        fit->line = sloped;
    return fmax(2 * centre(tie, &fit->line), AGREEMENT_NS);
}

/* Messages alone give only the corridor. One offset serves for as long as one fits in it. */
static double estimate_from_walls(const struct clock_link *tie,
                                  const struct offset_bounds_fit *walls, int64_t first_ns,
                                  struct clock_link_fit *fit)
{
    fit->shows_drift = tie->low_ns > tie->high_ns &&
                       fabs((double)walls->drift_ppb) <= OFFSET_BOUNDS_MAX_DRIFT_PPM * 1e3;
    if (fit->shows_drift)
        fit->line =
            (struct clock_line){first_ns, offset_bounds_apply(tie->corridor, first_ns) - first_ns,
                                1 / (1 + (double)walls->drift_ppb * 1e-9) - 1};
    else
        fit->line = (struct clock_line){first_ns, tie->low_ns / 2 + tie->high_ns / 2, 0};
    return INFINITY;
}

static void keep_inside(const struct offset_bounds *corridor, struct clock_line *line)
{
    double least = -INFINITY, most = INFINITY;

    for (size_t i = 0; i < offset_bounds_corners(corridor); i++) {
        struct offset_bounds_corner corner = offset_bounds_corner(corridor, i);

        least = fmax(least, offset_above(line, corner.time_ns, corner.low_ns));
        most = fmin(most, offset_above(line, corner.time_ns, corner.high_ns));
    }
    line->offset_ns += rounded(CLAMP(0, fmin(least, most), fmax(least, most)));
}

/* The corridor's own error is that of its middle. */
static int64_t error_of(const struct offset_bounds *corridor, const struct offset_bounds_fit *walls,
                        const struct clock_line *line, int64_t first_ns, int64_t last_ns)
{
    double farthest = 0, widest = 0;

    for (size_t i = 0; i < offset_bounds_corners(corridor); i++) {
        struct offset_bounds_corner corner = offset_bounds_corner(corridor, i);
        double below = offset_above(line, corner.time_ns, corner.low_ns);
        double above = offset_above(line, corner.time_ns, corner.high_ns);

        if (corner.time_ns < first_ns || corner.time_ns > last_ns)
            continue;
        farthest = fmax(farthest, fmax(fabs(below), fabs(above)));
        widest = fmax(widest, fabs(above - below) / 2);
    }
    return rounded(ceil(farthest + fmax((double)walls->error_ns - widest, 0))) + 1;
}

bool clock_link_fit(struct clock_link *tie, int64_t first_ns, int64_t last_ns,
                    struct clock_link_fit *fit)
{
    struct offset_bounds_fit walls;

    *fit =
        (struct clock_link_fit){{first_ns, CLAMP(0, tie->low_ns, tie->high_ns), 0}, UNKNOWN, false};
    if (tie->low_ns == INT64_MIN || tie->high_ns == INT64_MAX)
        return true;
    if (!offset_bounds_fit(tie->corridor, first_ns, last_ns, &walls))
        return false;
    double chance_ns = tie->samples.count ? estimate_from_ends(tie, fit)
                                          : estimate_from_walls(tie, &walls, first_ns, fit);

    keep_inside(tie->corridor, &fit->line);
    /* Clocks that agree as they are, as on one host, are better left so. */
    if (!fit->shows_drift && fabs((double)fit->line.offset_ns) <= chance_ns && tie->low_ns <= 0 &&
        tie->high_ns >= 0)
        fit->line.offset_ns = 0;
    if (!tie->is_guess)
        fit->error_ns = error_of(tie->corridor, &walls, &fit->line, first_ns, last_ns);
    return true;
}
