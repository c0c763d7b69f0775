/* Handles steps whose detail was trimmed, by the size cap of a store or spool or by --keep-last.
 * Such a step still has its start, its end and each rank's time in collectives, either as events or
 * as one summary for each rank. Means, savings and predictions come from the steps after the last
 * trimmed one, if there are enough of those. */
#ifndef ANALYSIS_STEPS_TRIMMED_H
#define ANALYSIS_STEPS_TRIMMED_H

#include "analysis/steps/model.h"

/* Adds a range, or a summary of ranges that took `busy_ns` together, that is not compute. `part` is
 * PART_INPUT for loading data, or PART_WAIT for messages. */
int trimmed_add_time(struct step_model *model, const struct event *event, enum step_part part,
                     int64_t busy_ns, struct error *err);

/* After breakdown_run(): takes that time out of the compute of trimmed steps. A job with GPUs is
 * left as it is, because they may have been computing meanwhile. */
int trimmed_count_times(struct step_model *model, struct error *err);

/* After breakdown_run(): marks the trimmed steps, sets model->first_detailed, and splits the time
 * in summaries into waiting and transfer. Returns false when out of memory. */
bool trimmed_mark_steps(struct step_model *model);

/* Adds a note to the report about what the trimmed steps cannot show, if there are any. */
void trimmed_explain(const struct step_model *model);

#endif
