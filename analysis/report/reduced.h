/* What a report has to do with a timeline that --max-size has reduced. */
#ifndef ANALYSIS_REPORT_REDUCED_H
#define ANALYSIS_REPORT_REDUCED_H

#include "analysis/report/report.h"
#include "merge/write/size_limit.h"

/* A flag for each rank, set for the few whose detail is to go last. The caller frees them. NULL
 * when out of memory. */
bool *reduced_find_differing(const struct report *report);

/* Says in the trace, and in its first note, what is left out. This replaces an earlier record. */
void reduced_record(struct report *report, const struct reduction *reduction, const bool *differs,
                    int64_t max_bytes);

/* If the input was reduced, gives the ranks the totals of the whole run, from its header. Those do
 * not hold for a selection, which gets a note instead. */
void reduced_restore_totals(struct report *report, bool is_selection);

#endif
