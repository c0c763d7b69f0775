/* The rate of each ordered pair of hosts: bytes over the union of its transfers' times.
 *
 * A transfer measures its link only if it is large, both ends were in the library throughout, and
 * what is unknown of its duration is small. Any other gives a lower bound. */
#ifndef ANALYSIS_LINKS_LINKS_H
#define ANALYSIS_LINKS_LINKS_H

#include "analysis/links/rate.h"
#include "merge/write/timeline.h"

#define LINKS_MAX_COUNTERS 64

struct link_sample {
    int src, dst; /* hosts */
    int64_t match;
    int64_t bytes;
    int64_t start_ns, end_ns; /* it moved within these */
    int64_t allowance_ns;     /* for an end to be away; negative if there is none to check */
    int64_t error_ns;         /* of its duration, or UNKNOWN if that means nothing */
    int64_t busy_ns;          /* of network steps: how long they took, without overlap; else 0 */
    int64_t excused_ns;       /* of that, what may have been a wait for the receiver */
    int origin;               /* the rank that gets or puts; -1 for a message */
    bool large, attended, first_contact;
    bool waited; /* so much of busy_ns may be a wait that it only bounds the rate */
};

struct link_sample links_sample_of(const struct trace *trace, const struct transfer *transfer);

/* For an event of OP_NETWORK. It needs no check of its ends. */
struct link_sample links_sample_of_steps(const struct trace *trace, uint32_t src, uint32_t dst,
                                         const struct event *event);

struct links;

/* NULL when out of memory. */
struct links *links_create(const struct sort_budget *budget, int percent);

/* Another, with the same share of memory, for samples whose ends are ranks. */
struct links *links_create_for_ranks(const struct links *hosts);
void links_destroy(struct links *links);

/* A sample with an allowance must be added twice, once for each end. */
int links_add(struct links *links, const struct link_sample *sample, struct error *err);

/* Fills in the report's links, or its rank_links, by its slow_fraction. */
int links_run(struct links *links, struct report *report, struct error *err);

/* After that: the throughput over time of the slow links and then the busiest. `links` owns it. */
int links_count_over_time(struct links *links, const struct report *report,
                          const struct counter **counters, size_t *count, struct error *err);

#endif
