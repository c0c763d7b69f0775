/* Sums the samples of one link's TCP sockets, and decides whether they or its transfers give the
 * link's figures. Pure; thread-safe. */
#ifndef ANALYSIS_LINKS_SOCKET_TALLY_H
#define ANALYSIS_LINKS_SOCKET_TALLY_H

#include "analysis/links/links.h"

#define SOCKET_TALLY_FLOWS 128

struct socket_flow {
    double bytes, time_ns;
};

/* Start `sums` as the link's empty tally, and the rest as zeroes. */
struct socket_tally {
    struct link_tally sums;
    double delivered_bytes, log_sum; /* for the geometric mean of the delivery rates, by bytes */
    int64_t timeable_bytes;          /* of the transfers of MPI and NCCL */

    /* The timed traffic in order of time. Each entry sums 2 ** halvings samples. */
    struct socket_flow flows[SOCKET_TALLY_FLOWS];
    uint64_t flow_samples;
    unsigned halvings;
};

/* Takes each of the link's samples, from any source. */
void socket_tally_add(struct socket_tally *tally, const struct link_sample *sample);

/* Call it once, last. Returns the tally to judge the link by. Transfers come first, since each is
 * timed from end to end. Sockets stand in where no transfer measures the link, and most of its
 * traffic is not in transfers of MPI or NCCL. */
struct link_tally socket_tally_choose(struct socket_tally *sockets,
                                      const struct link_tally *transfers);

#endif
