/* The few lines that tell how a run's trace came out. Each is safe to print. */
#ifndef ANALYSIS_REPORT_SUMMARY_H
#define ANALYSIS_REPORT_SUMMARY_H

#include "analysis/report/report.h"

struct summary_context {
    const char *timeline;   /* NULL when none was written */
    const char *store;      /* NULL if its name is not known */
    bool rank_0_has_warned; /* so its notes need no repeating */
};

/* "warning:" lines about what the trace lacks, missing ranks first. */
void summary_add_warnings(const struct report *report, const struct summary_context *context,
                          struct buffer *out);

/* Ranks, events, losses, the clocks' error and the slowest link, each line after `prefix`. */
void summary_add_findings(const struct report *report, const char *prefix, struct buffer *out);

/* Both of these, then the timeline's name and how to open it. */
void summary_add_all(const struct report *report, const struct summary_context *context,
                     struct buffer *out);

#endif
