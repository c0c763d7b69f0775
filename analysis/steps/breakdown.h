/* Splits each rank's time into the parts of its steps, and reads its work at each of its points. */
#ifndef ANALYSIS_STEPS_BREAKDOWN_H
#define ANALYSIS_STEPS_BREAKDOWN_H

#include "analysis/steps/model.h"

/* Takes what spans.h has gathered, and fills in the model's points and works. */
int breakdown_run(struct sorter *spans, struct model *model, struct error *err);

#endif
