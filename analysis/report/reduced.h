/* The report's part in --max-size: it chooses the ranks that keep their detail longest, records
 * what was dropped, and restores the totals when a reduced timeline is read again. */
#ifndef ANALYSIS_REPORT_REDUCED_H
#define ANALYSIS_REPORT_REDUCED_H

#include "analysis/report/report.h"
#include "merge/write/size_limit.h"

/* Returns a flag for each rank, set for the few that stand out: they failed, have a slow link, or
 * have unusual totals. Their detail is dropped last. The caller frees the array. NULL when out of
 * memory. */
bool *reduced_find_differing(const struct report *report);

/* Records what the reduction drops, in the trace's `reduced` member and as its first note. This
 * replaces any earlier record. */
void reduced_record(struct report *report, const struct reduction *reduction, const bool *differs,
                    int64_t max_bytes);

/* If the input is a reduced timeline, replaces the ranks' totals with those of the whole run, from
 * its header. They do not apply to a selection, which gets a note instead. */
void reduced_restore_totals(struct report *report, bool is_selection);

#endif
