/* The rate of copies and migrations within a host, by their two ends and their path. */
#ifndef ANALYSIS_LINKS_DEVICE_LINKS_H
#define ANALYSIS_LINKS_DEVICE_LINKS_H

#include "analysis/report/report.h"
#include "merge/match/match.h"

/* `sorter` is the caller's, and holds the transfers in between. */
int device_links_add(struct sorter *sorter, const struct trace *trace,
                     const struct device_transfer *transfer, struct error *err);
int device_links_run(struct sorter *sorter, struct report *report, struct error *err);

#endif
