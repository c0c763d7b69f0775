/* Decides whether a trace without findings shows a healthy job, or only fails to show the problem.
 * A job is healthy if nine tenths of its step are accounted for, on all its ranks. */
#ifndef ANALYSIS_DIAGNOSE_FINDINGS_BLIND_SPOTS_H
#define ANALYSIS_DIAGNOSE_FINDINGS_BLIND_SPOTS_H

#include "analysis/diagnose/findings/adviser.h"

/* Appends what the trace cannot show, and what to record instead: sentences of which the first
 * continues "Cannot tell ...: ". Returns false, and appends nothing, if it accounts for the step.
 */
bool blind_spots_describe(const struct adviser *adviser, struct buffer *out);

/* Whether some of the job's ranks are not in the trace, or were not selected. */
bool blind_spots_lack_ranks(const struct step_model *model);

#endif
