/* Which rank failed first, and how. docs/hangs.md gives the rules. */
#ifndef ANALYSIS_REPORT_FAILURE_H
#define ANALYSIS_REPORT_FAILURE_H

#include "merge/trace.h"

/* Give it every event: it notes the calls of MPI_Abort in their ranks. */
void failure_watch(struct trace *trace, const struct event *event);

/* "was killed by SIGSEGV", "exited with status 3" and so on, of a rank that no longer runs. */
void failure_add_end(struct buffer *out, const struct rank *rank);

/* Adds the member `first_failure`, which is null if no rank is at fault. */
void failure_add_json(const struct trace *trace, struct buffer *out);

/* Adds `prefix` and a sentence, which is not yet printable. False, with nothing added, if no rank
 * failed or was stopped. */
bool failure_add_text(const struct trace *trace, const char *prefix, struct buffer *line);

#endif
