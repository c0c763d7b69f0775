/* Each link's latency and bandwidth, and the course of the slow and the busiest ones. Transfers are
 * sorted by link and time, so that one link at a time is in memory. */
#ifndef ANALYSIS_BANDWIDTH_LINK_SERIES_H
#define ANALYSIS_BANDWIDTH_LINK_SERIES_H

#include "analysis/bandwidth/sample.h"

/* Their latencies differ, so a fit takes only one: the first that gives a bandwidth. */
enum traffic_source {
    SOURCE_MESSAGES,
    SOURCE_NETWORK_STEPS,
    SOURCE_ONE_SIDED,
    SOURCE_COUNT,
};

struct traffic_passage {
    struct transfer_sample sample;
    int src, dst; /* hosts */
    enum traffic_source source;
    int64_t parts; /* the network steps that it sums, or 1 */
};

struct link_series;

/* NULL when out of memory. */
struct link_series *link_series_create(const struct sort_budget *budget, int percent);
void link_series_destroy(struct link_series *links);

int link_series_add(struct link_series *links, const struct traffic_passage *passage,
                    struct error *err);

/* Adds the table "link_fits". */
int link_series_answer_fits(struct link_series *links, struct report *report, struct error *err);

/* After that: adds the rows of "traffic_over_time" to the table at hand. */
void link_series_answer_courses(const struct link_series *links, struct report *report);

#endif
