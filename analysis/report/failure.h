/* Finds the rank that failed first, and how it ended. Ranks that the launcher only stopped are not
 * blamed. Nor is a rank that raised an exception because it lost a peer, if that peer's failure is
 * known. If the clocks cannot order two failures, the result says so. If the failure only ended a
 * hang, the ranks that the others waited for are named first. */
#ifndef ANALYSIS_REPORT_FAILURE_H
#define ANALYSIS_REPORT_FAILURE_H

#include "analysis/report/report.h"

/* How a job went. The first that applies counts. */
enum outcome {
    OUTCOME_FAILED,
    OUTCOME_HUNG,
    OUTCOME_SLOW,
    OUTCOME_INCONCLUSIVE,
    OUTCOME_HEALTHY,
};

/* Call it for every event. It records the time of each rank's first MPI_Abort in the trace. */
void failure_watch(struct trace *trace, const struct event *event);

/* Appends how a rank ended, such as "was killed by SIGSEGV" or "exited with status 3". */
void failure_add_end(struct buffer *out, const struct rank *rank);

/* Appends the member `first_failure`, which is null if no rank is at fault. */
void failure_add_json(const struct report *report, struct buffer *out);

/* Appends a line for the summary, without escaping control characters. Appends nothing if the job
 * did not fail, hang or get stopped. */
void failure_add_text(const struct report *report, struct buffer *line);

/* If the job failed or hung, appends the sentence that says so, and returns which. Otherwise it
 * appends nothing, and returns OUTCOME_INCONCLUSIVE. */
enum outcome failure_add_verdict(const struct report *report, struct buffer *out);

/* Returns when the job failed or began to hang, or EVENT_MAX_NS if it did neither. */
int64_t failure_broke_at(const struct report *report);

#endif
