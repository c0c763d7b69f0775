/* Each link's latency and bandwidth, and the course of the slow and the busiest ones. Transfers are
 * sorted by link and time, so that one link at a time is in memory. */
#ifndef ANALYSIS_TRAFFIC_LINKS_H
#define ANALYSIS_TRAFFIC_LINKS_H

#include "analysis/traffic_sample.h"

/* Their latencies differ, so a fit takes only one: the first that gives a bandwidth. */
enum traffic_source {
    SOURCE_MESSAGES,
    SOURCE_NETWORK_STEPS,
    SOURCE_ONE_SIDED,
    SOURCE_COUNT,
};

struct traffic_passage {
    struct traffic_sample sample;
    int src, dst; /* hosts */
    enum traffic_source source;
    int64_t parts; /* the network steps that it sums, or 1 */
};

struct traffic_links;

/* NULL when out of memory. */
struct traffic_links *traffic_links_create(const struct sort_budget *budget, int percent);
void traffic_links_destroy(struct traffic_links *links);

int traffic_links_add(struct traffic_links *links, const struct traffic_passage *passage,
                      struct error *err);

/* Adds the table "link_fits". */
int traffic_links_answer_fits(struct traffic_links *links, struct report *report,
                              struct error *err);

/* After that: adds the rows of "traffic_over_time" to the table at hand. */
void traffic_links_answer_courses(const struct traffic_links *links, struct report *report);

#endif
