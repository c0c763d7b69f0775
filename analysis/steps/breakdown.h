/* Divides each rank's time in each step into compute, overlap, exposed communication, waiting and
 * idle time, in one sweep over that rank's spans and operations. */
#ifndef ANALYSIS_STEPS_BREAKDOWN_H
#define ANALYSIS_STEPS_BREAKDOWN_H

#include "analysis/steps/model.h"

/* After steps_find(): reads and frees the spans that activity.h has gathered, and fills in the
 * parts of model->rank_steps, and model->points and model->works. */
int breakdown_run(struct step_model *model, struct error *err);

#endif
