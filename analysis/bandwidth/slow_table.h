/* The table of the hosts and pairs of hosts that explain the slow links. Each row has the time of
 * one slow transfer, for finding it in the timeline. */
#ifndef ANALYSIS_BANDWIDTH_SLOW_TABLE_H
#define ANALYSIS_BANDWIDTH_SLOW_TABLE_H

#include "analysis/links/links.h"

/* Appends "slow_places" to the result. The report's links must be complete. */
int slow_table_write(struct links *links, struct report *report, struct error *err);

#endif
