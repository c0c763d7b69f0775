/* Measures the network between each pair of ranks, from NCCL's network steps. Where each GPU has
 * its own network card, that is the rate of one rail. */
#ifndef ANALYSIS_LINKS_RANK_LINKS_H
#define ANALYSIS_LINKS_RANK_LINKS_H

#include "analysis/links/links.h"

/* All zeroes is empty. */
struct rank_links {
    struct links *pairs; /* NULL until the first network step */
};

void rank_links_free(struct rank_links *links);

/* Adds an OP_NETWORK event to the links between ranks, and also to `hosts`. */
int rank_links_add(struct rank_links *links, struct links *hosts, const struct trace *trace,
                   const struct event *event, struct error *err);

/* Fills in the report's rank_links. */
int rank_links_finish(const struct rank_links *links, struct report *report, struct error *err);

#endif
