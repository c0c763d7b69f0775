#include "analysis/links/socket_tally.h"

#include <math.h>

/* Sockets measure a link once this much of its traffic has been timed. */
#define MIN_FLOW_NS (20 * NS_PER_MS)

/* The kernel counts a socket's busy time in ticks of at most this length. */
#define KERNEL_TICK_NS (10 * NS_PER_MS)

/* A fast link has no backlog to time, and its busy time is mostly delayed acknowledgements. Only
 * the kernel's delivery rate shows that it is fast. That is the rate of a short burst, and on a
 * loaded host over ten times what the link sustains. */
#define BURST_FACTOR 16

void socket_tally_add(struct socket_tally *tally, const struct link_sample *sample)
{
    double bytes = (double)sample->bytes;

    if (sample->source != LINK_SOCKETS) {
        rate_accumulate(&tally->timeable_bytes, sample->untimeable ? 0 : sample->bytes);
        return;
    }
    rate_accumulate(&tally->sums.link.bytes, sample->bytes);
    rate_add_time(&tally->sums.large, sample->bytes, sample->busy_ns);
    rate_add_time(&tally->sums.measured, sample->flow_bytes, sample->flow_ns);
    if (sample->delivery_ns) {
        tally->delivered_bytes += bytes;
        tally->log_sum += bytes * log(bytes * 1e9 / (double)sample->delivery_ns);
    }
}

struct link_tally socket_tally_choose(const struct socket_tally *sockets,
                                      const struct link_tally *transfers)
{
    struct link_tally tally = sockets->sums;

    if (transfers->link.transfers &&
        (link_tally_is_measured(transfers) || sockets->timeable_bytes >= tally.link.bytes / 2))
        return *transfers;
    tally.link.by_sockets = true;
    rate_accumulate(&tally.large.busy_ns, KERNEL_TICK_NS);
    if (tally.measured.busy_ns < HICCUP_NS && sockets->delivered_bytes > 0)
        tally.likely_bytes_per_s =
            round(exp(sockets->log_sum / sockets->delivered_bytes) / BURST_FACTOR);
    /* If the traffic as a whole was much faster, what was timed is not the link's limit. */
    if (tally.measured.busy_ns < MIN_FLOW_NS ||
        rate_of(&tally.large) > 2 * rate_of(&tally.measured))
        tally.measured = (struct rate){0};
    return tally;
}
