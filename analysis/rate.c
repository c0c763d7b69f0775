#include "analysis/rate.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"

/* One delay of this length, as from the scheduler, never makes a link slow. */
#define HICCUP_NS (5 * NS_PER_MS)

void rate_add_time(struct rate *rate, int64_t bytes, int64_t busy_ns)
{
    rate->bytes += (double)bytes;
    rate->busy_ns = MIN(rate->busy_ns + CLAMP(busy_ns, 0, EVENT_MAX_NS), EVENT_MAX_NS);
}

void rate_add_interval(struct rate *rate, int64_t bytes, int64_t start_ns, int64_t end_ns)
{
    rate_add_time(rate, bytes, end_ns - MAX(start_ns, rate->until_ns));
    rate->until_ns = MAX(rate->until_ns, end_ns);
}

double rate_of(const struct rate *rate)
{
    return rate->busy_ns && rate->bytes > 0 ? round(rate->bytes / (double)rate->busy_ns * 1e9)
                                            : NAN;
}

void link_tally_count(struct link_tally *tally, int64_t bytes)
{
    tally->link.transfers++;
    if (__builtin_add_overflow(tally->link.bytes, bytes, &tally->link.bytes))
        tally->link.bytes = INT64_MAX;
}

static double bound_of(const struct link_tally *tally)
{
    return fmax(rate_of(&tally->large), rate_of(&tally->any));
}

static double best_estimate(const struct link_tally *tally)
{
    return tally->measured.busy_ns ? rate_of(&tally->measured) : bound_of(tally);
}

static int compare_rates(const void *a, const void *b)
{
    return COMPARE(*(const double *)a, *(const double *)b);
}

/* The upper quartile. A lower bound can only raise it, and that of a link which carried only small
 * messages says too little to count. */
static bool find_typical(const struct link_tally *tallies, size_t count, double *typical)
{
    ARRAY(double) rates = {0};

    if (!ARRAY_RESERVE(rates, count + 1))
        return false;
    *typical = NAN;
    for (int with_bounds = 0; with_bounds < 2; with_bounds++) {
        rates.count = 0;
        for (const struct link_tally *tally = tallies; count && tally < tallies + count; tally++) {
            if (tally->is_judged && (with_bounds ? tally->large.busy_ns : tally->measured.busy_ns))
                rates.items[rates.count++] = best_estimate(tally);
        }
        ARRAY_SORT(rates, compare_rates);
        if (rates.count)
            *typical = fmax(*typical, rates.items[3 * rates.count / 4]);
    }
    free(rates.items);
    return true;
}

/* The highest rate that the link may have, by any of its traffic. */
static double benefit_of_doubt(const struct link_tally *tally)
{
    struct rate rate = tally->measured;

    rate.busy_ns = MAX(rate.busy_ns - tally->excused_ns - HICCUP_NS, 1);
    return fmax(rate_of(&rate), bound_of(tally));
}

static int compare_ends(const void *left, const void *right)
{
    const struct link *a = left, *b = right;
    return a->src != b->src ? COMPARE(a->src, b->src) : COMPARE(a->dst, b->dst);
}

bool link_tallies_judge(const struct link_tally *tallies, size_t count, double slow_fraction,
                        struct link_list *links)
{
    if (!find_typical(tallies, count, &links->typical_bytes_per_s))
        return false;
    for (const struct link_tally *tally = tallies; count && tally < tallies + count; tally++) {
        struct link link = tally->link;

        link.basis = tally->measured.busy_ns ? BASIS_MEASURED : BASIS_LOWER_BOUND;
        link.bytes_per_s = best_estimate(tally);
        link.slow = tally->is_judged && link.basis == BASIS_MEASURED &&
                    benefit_of_doubt(tally) < slow_fraction * links->typical_bytes_per_s;
        if (!ARRAY_PUSH(*links, link))
            return false;
    }
    ARRAY_SORT(*links, compare_ends);
    return true;
}
