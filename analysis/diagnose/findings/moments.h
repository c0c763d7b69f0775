/* The table `moments`, from which the page draws a small timeline for each finding: what a few
 * ranks did in the step that the finding points at, and in those beside it. Its size does not
 * depend on the job's. */
#ifndef ANALYSIS_DIAGNOSE_FINDINGS_MOMENTS_H
#define ANALYSIS_DIAGNOSE_FINDINGS_MOMENTS_H

#include "analysis/diagnose/findings/adviser.h"

/* Call it once the findings are sorted. Adds nothing unless the model has strips. */
void moments_add_to_report(const struct adviser *adviser);

#endif
