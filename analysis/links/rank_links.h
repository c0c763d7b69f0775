/* The rate of the network between each pair of ranks, from the steps that NCCL sent between them.
 * Where each GPU has a network card of its own, that is the rate of one rail. */
#ifndef ANALYSIS_LINKS_RANK_LINKS_H
#define ANALYSIS_LINKS_RANK_LINKS_H

#include "analysis/links/links.h"

/* All zeroes is empty. */
struct rank_links {
    struct links *pairs; /* from the first step on */
};

void rank_links_free(struct rank_links *links);

/* Takes an event of OP_NETWORK, and adds it to the links between hosts too. */
int rank_links_add(struct rank_links *links, struct links *hosts, const struct trace *trace,
                   const struct event *event, struct error *err);
int rank_links_finish(const struct rank_links *links, struct report *report, struct error *err);

#endif
