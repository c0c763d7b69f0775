/* What counts as the work of a pipeline's stage. model.h declares the rest of this module. */
#ifndef ANALYSIS_STEPS_PIPELINE_STAGES_H
#define ANALYSIS_STEPS_PIPELINE_STAGES_H

#include "analysis/steps/model.h"

/* A stage's work is its compute, since moving layers does not move a wait for input or for the
 * host. Returns whether a rank's idle time counts too, as the gaps between CPU operators do. */
bool stages_count_idle(const struct rank_model *rank);

/* Returns the number of the stage with the most work. */
int stages_heaviest(const struct step_model *model);

#endif
