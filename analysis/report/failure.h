/* Finds the rank that failed first, and how it ended. Ranks that the launcher only stopped are not
 * blamed. Nor is a rank that raised an exception because it lost a peer, if that peer's failure is
 * known. If the clocks cannot order two failures, the result says so. */
#ifndef ANALYSIS_REPORT_FAILURE_H
#define ANALYSIS_REPORT_FAILURE_H

#include "merge/trace.h"

/* Call it for every event. It records the time of each rank's first MPI_Abort in the trace. */
void failure_watch(struct trace *trace, const struct event *event);

/* Appends how a rank ended, such as "was killed by SIGSEGV" or "exited with status 3". */
void failure_add_end(struct buffer *out, const struct rank *rank);

/* Appends the member `first_failure`, which is null if no rank is at fault. */
void failure_add_json(const struct trace *trace, struct buffer *out);

/* Appends a sentence about it, without escaping control characters. Appends nothing if no rank
 * failed or was stopped. */
void failure_add_text(const struct trace *trace, struct buffer *line);

#endif
