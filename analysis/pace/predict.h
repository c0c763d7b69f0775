/* What a step would take after the change that the user asks about. */
#ifndef ANALYSIS_PACE_PREDICT_H
#define ANALYSIS_PACE_PREDICT_H

#include "analysis/pace/pace.h"
#include "analysis/pace/stragglers.h"

/* Adds `predictions` and the figures about the run as it was. */
int predict_answer(const struct pace_request *request, struct model *model, struct replay *replay,
                   const struct stragglers *stragglers, struct error *err);

#endif
