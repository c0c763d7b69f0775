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

/* The rate is the mean between these quantiles of the timed time. Below them the link shared its
 * card with another, and above them a shaper let a burst through. */
#define LOW_QUANTILE 0.5
#define HIGH_QUANTILE 0.8

static void add_flow(struct socket_tally *tally, const struct link_sample *sample)
{
    struct socket_flow *flows = tally->flows;

    if (tally->flow_samples >> tally->halvings == SOCKET_TALLY_FLOWS) {
        for (size_t i = 0; i < SOCKET_TALLY_FLOWS / 2; i++)
            flows[i] = (struct socket_flow){flows[2 * i].bytes + flows[2 * i + 1].bytes,
                                            flows[2 * i].time_ns + flows[2 * i + 1].time_ns};
        memset(flows + SOCKET_TALLY_FLOWS / 2, 0, sizeof(tally->flows) / 2);
        tally->halvings++;
    }
    struct socket_flow *flow = &flows[tally->flow_samples++ >> tally->halvings];

    flow->bytes += (double)sample->flow_bytes;
    flow->time_ns += (double)sample->flow_ns;
    rate_add_time(&tally->sums.measured, sample->flow_bytes, sample->flow_ns);
}

static int compare_flows(const void *left, const void *right)
{
    const struct socket_flow *a = left, *b = right;
    return COMPARE(a->bytes / a->time_ns, b->bytes / b->time_ns);
}

/* What all the timed time would have carried at the rate between the quantiles. */
static double steady_bytes(struct socket_tally *tally)
{
    size_t count = tally->flow_samples ? ((tally->flow_samples - 1) >> tally->halvings) + 1 : 0;
    double all_ns = (double)tally->sums.measured.busy_ns, before_ns = 0, bytes = 0;

    array_sort(tally->flows, count, sizeof(*tally->flows), compare_flows);
    for (const struct socket_flow *flow = tally->flows; flow < tally->flows + count; flow++) {
        double inside_ns = fmin(before_ns + flow->time_ns, HIGH_QUANTILE * all_ns) -
                           fmax(before_ns, LOW_QUANTILE * all_ns);

        bytes += flow->bytes * fmax(inside_ns, 0) / flow->time_ns;
        before_ns += flow->time_ns;
    }
    return bytes / (HIGH_QUANTILE - LOW_QUANTILE);
}

void socket_tally_add(struct socket_tally *tally, const struct link_sample *sample)
{
    double bytes = (double)sample->bytes;

    if (sample->source != LINK_SOCKETS) {
        rate_accumulate(&tally->timeable_bytes, sample->yields_to_sockets ? 0 : sample->bytes);
        return;
    }
    rate_accumulate(&tally->sums.link.bytes, sample->bytes);
    rate_add_time(&tally->sums.large, sample->bytes, sample->busy_ns);
    if (sample->flow_bytes && sample->flow_ns)
        add_flow(tally, sample);
    if (sample->delivery_ns) {
        tally->delivered_bytes += bytes;
        tally->log_sum += bytes * log(bytes * 1e9 / (double)sample->delivery_ns);
    }
}

static struct link_tally finish(struct socket_tally *sockets)
{
    struct link_tally tally = sockets->sums;

    if (sockets->delivered_bytes > 0)
        tally.burst_bytes_per_s = exp(sockets->log_sum / sockets->delivered_bytes);
    double likely = round(tally.burst_bytes_per_s / BURST_FACTOR);

    tally.link.by_sockets = true;
    tally.measured.bytes = steady_bytes(sockets);
    rate_accumulate(&tally.large.busy_ns, KERNEL_TICK_NS);
    if (tally.measured.busy_ns < HICCUP_NS)
        tally.likely_bytes_per_s = likely;
    /* If the traffic as a whole was much faster, what was timed is not the link's limit. */
    if (tally.measured.busy_ns < MIN_FLOW_NS ||
        rate_of(&tally.large) > 2 * rate_of(&tally.measured))
        tally.measured = (struct rate){0};
    else /* To be slow, the link must be slow by the plain mean and the delivery rate too. */
        tally.any =
            (struct rate){fmax(rate_of(&sockets->sums.measured), likely), .busy_ns = NS_PER_S};
    return tally;
}

struct link_tally socket_tally_choose(struct socket_tally *sockets,
                                      const struct link_tally *transfers)
{
    struct link_tally own = finish(sockets);
    bool stands_in =
        !link_tally_is_measured(transfers) && sockets->timeable_bytes < own.link.bytes / 2;
    struct link_tally chosen = stands_in || !transfers->link.transfers ? own : *transfers;

    if (link_tally_is_measured(&own))
        chosen.socket_bytes_per_s = fmax(link_tally_rate(&own), rate_of(&own.any));
    return chosen;
}
