/* Removes the time at a trace's edges that says nothing about how the job runs:
 *
 * - The step in which a job failed or began to hang, and all later ones. Their time is that of a
 *   timeout or a launcher, and would make a straggler of whichever rank lasted longest.
 * - The open step of a running job, once it is overdue.
 * - A last step that the profiler's stop cut off before it ran a kernel.
 * - If the whole trace stands for one step, the time before and after the GPU's work, in which the
 *   profiler starts and stops. */
#ifndef ANALYSIS_STEPS_EDGES_H
#define ANALYSIS_STEPS_EDGES_H

#include "analysis/steps/model.h"

/* Call it right after steps_find(). */
void edges_trim(struct step_model *model);

#endif
