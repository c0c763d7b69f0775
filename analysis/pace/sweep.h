/* Splits each rank's time into the parts of its steps, and reads its work at each of its points. */
#ifndef ANALYSIS_PACE_SWEEP_H
#define ANALYSIS_PACE_SWEEP_H

#include "analysis/pace/model.h"

/* Takes what spans.h has gathered, and fills in the model's points and works. */
int sweep_run(struct sorter *spans, struct model *model, struct error *err);

#endif
