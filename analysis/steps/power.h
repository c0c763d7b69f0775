/* Turns the GPUs' samples into the energy of each step, and the time for which each rank's GPU was
 * throttled. */
#ifndef ANALYSIS_STEPS_POWER_H
#define ANALYSIS_STEPS_POWER_H

#include "analysis/steps/model.h"

/* Takes any event. It keeps the GPU samples that matter here, and learns from kernels and copies
 * which GPU each rank uses. */
int power_add(struct step_model *model, const struct event *event, struct error *err);

/* After steps_sum_up(): sets the steps' energy_j, and the ranks' throttled_ns, throttled_by and
 * lost_speed. */
int power_apply(struct step_model *model, struct error *err);

#endif
