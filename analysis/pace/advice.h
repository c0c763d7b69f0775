/* Findings, ranked by the time that they would save. */
#ifndef ANALYSIS_PACE_ADVICE_H
#define ANALYSIS_PACE_ADVICE_H

#include "analysis/pace/stragglers.h"

/* Adds `verdict` and `findings` to the report's answer. False when out of memory. */
bool advice_answer(struct model *model, struct replay *replay, const struct stragglers *stragglers);

#endif
