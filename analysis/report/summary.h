/* The few lines that sum up a trace for the user: warnings, counts, clock error, the slowest link
 * and failures. Control characters in names are escaped. */
#ifndef ANALYSIS_REPORT_SUMMARY_H
#define ANALYSIS_REPORT_SUMMARY_H

#include "analysis/report/report.h"

struct summary_context {
    const char *timeline;   /* NULL when none was written */
    const char *store;      /* NULL if its name is not known */
    bool rank_0_has_warned; /* so leave out the notes that rank 0 printed */
};

/* Appends "warning:" lines about what the trace is missing, starting with missing ranks. */
void summary_add_warnings(const struct report *report, const struct summary_context *context,
                          struct buffer *out);

/* Appends the counts of ranks, events and losses, the clock error, the slowest link and the ranks
 * that ended badly. Each line starts with `prefix`. */
void summary_add_findings(const struct report *report, const char *prefix, struct buffer *out);

/* Appends a line if the job failed, hung or was stopped. */
void summary_add_failure(const struct report *report, const char *prefix, struct buffer *out);

/* Appends the failure, the warnings and the findings, and then the timeline's name and how to open
 * it. */
void summary_add_all(const struct report *report, const struct summary_context *context,
                     struct buffer *out);

enum summary_extent {
    SUMMARY_WARNINGS,
    SUMMARY_FINDINGS, /* the failure and the warnings too */
    SUMMARY_ALL,
};

/* Prints those lines to standard error, in one write. */
void summary_print(const struct report *report, const struct summary_context *context,
                   enum summary_extent extent);

#endif
