/* What a step would take after the change that the user asks about. */
#ifndef ANALYSIS_DIAGNOSE_PREDICT_H
#define ANALYSIS_DIAGNOSE_PREDICT_H

#include "analysis/diagnose/diagnose.h"
#include "analysis/diagnose/stragglers.h"

/* Adds `predictions` and the figures about the run as it was. */
int predict_answer(const struct diagnose_request *request, struct model *model,
                   struct replay *replay, const struct stragglers *stragglers, struct error *err);

#endif
