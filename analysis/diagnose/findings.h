/* Findings, ranked by the time that they would save. */
#ifndef ANALYSIS_DIAGNOSE_FINDINGS_H
#define ANALYSIS_DIAGNOSE_FINDINGS_H

#include "analysis/diagnose/stragglers.h"

/* Adds `verdict` and `findings` to the report's answer. False when out of memory. */
bool findings_answer(struct model *model, struct replay *replay,
                     const struct stragglers *stragglers);

#endif
