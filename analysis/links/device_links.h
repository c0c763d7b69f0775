/* Measures the rate of copies and page migrations within each host, by source device, destination
 * device and path. */
#ifndef ANALYSIS_LINKS_DEVICE_LINKS_H
#define ANALYSIS_LINKS_DEVICE_LINKS_H

#include "analysis/report/report.h"
#include "merge/match/match.h"

/* Stores a transfer in the caller's `sorter`, which must hold nothing else. */
int device_links_add(struct sorter *sorter, const struct trace *trace,
                     const struct device_transfer *transfer, struct error *err);

/* After all transfers: fills in the report's device_links. */
int device_links_run(struct sorter *sorter, struct report *report, struct error *err);

#endif
