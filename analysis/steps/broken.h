/* Leaves out the step in which a job failed or began to hang, and all later ones. Their time is
 * that of a timeout or a launcher, and would make a straggler of whichever rank lasted longest. */
#ifndef ANALYSIS_STEPS_BROKEN_H
#define ANALYSIS_STEPS_BROKEN_H

#include "analysis/steps/model.h"

/* Call it right after steps_find(). A trace that stands for one step is cut short instead. */
void broken_drop_steps(struct step_model *model);

#endif
