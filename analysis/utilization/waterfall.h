/* Writes the utilization of a job, and its waterfall: the mean step, from the time that its FLOPs
 * would take at the GPU's peak, through each loss, to the time that it took. */
#ifndef ANALYSIS_UTILIZATION_WATERFALL_H
#define ANALYSIS_UTILIZATION_WATERFALL_H

#include "analysis/utilization/utilization.h"

/* After utilization_finish(): adds `utilization` and `waterfall` to the report's JSON. */
void waterfall_add_to_report(const struct step_model *model);

/* Appends both as text, unless the job has neither kernels nor FLOPs. */
void waterfall_add_text(const struct json_value *result, struct buffer *out);

#endif
