#include "analysis/links/rate.h"

#include <math.h>

#include "base/cover.h"

void rate_add_time(struct rate *rate, int64_t bytes, int64_t busy_ns)
{
    rate->bytes += (double)bytes;
    rate_accumulate(&rate->busy_ns, busy_ns);
}

void rate_add_interval(struct rate *rate, int64_t bytes, int64_t start_ns, int64_t end_ns)
{
    rate_add_time(rate, bytes, cover_extend(&rate->until_ns, start_ns, end_ns));
}

double rate_of(const struct rate *rate)
{
    return rate->busy_ns && rate->bytes > 0 ? round(rate->bytes / (double)rate->busy_ns * 1e9)
                                            : NAN;
}

static double lower_bound_of(const struct link_tally *tally)
{
    return fmax(rate_of(&tally->large), rate_of(&tally->any));
}

double link_tally_rate(const struct link_tally *tally)
{
    return link_tally_is_measured(tally) ? rate_of(&tally->measured) : lower_bound_of(tally);
}

/* The highest rate that any of the link's traffic allows, without its excused time and one
 * hiccup. */
static double highest_possible_rate(const struct link_tally *tally)
{
    int64_t least_ns = tally->measured.busy_ns - tally->excused_ns - HICCUP_NS;
    struct rate measured = {tally->measured.bytes, .busy_ns = MAX(least_ns, 1)};
    struct rate all = {measured.bytes + tally->waited.bytes,
                       .busy_ns = MAX(least_ns + tally->waited.busy_ns, 1)};
    double highest = fmax(rate_of(&all), lower_bound_of(tally));

    return link_tally_is_measured(tally) ? fmax(highest, rate_of(&measured)) : highest;
}

struct link link_tally_judge(const struct link_tally *tally, double slow_bytes_per_s)
{
    struct link link = tally->link;

    link.bytes_per_s = link_tally_rate(tally);
    link.slow = tally->is_judged && (tally->measured.busy_ns || tally->waited.busy_ns) &&
                highest_possible_rate(tally) < slow_bytes_per_s;
    /* A link that is slow even without its waits is bounded from both sides, so it counts as
     * measured. */
    link.basis = link.slow || link_tally_is_measured(tally) ? BASIS_MEASURED : BASIS_LOWER_BOUND;
    return link;
}
