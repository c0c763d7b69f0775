/* The findings of `collector advise`: what slows the job, ranked by the time that a fix would save.
 * adviser.h has the table of their kinds, and tells how to add one. */
#ifndef ANALYSIS_DIAGNOSE_FINDINGS_FINDINGS_H
#define ANALYSIS_DIAGNOSE_FINDINGS_FINDINGS_H

#include "analysis/stragglers/stragglers.h"

/* Runs every finder, and adds `outcome`, `verdict` and `findings` to the report's JSON. Returns
 * false when out of memory. */
bool findings_add_to_report(struct step_model *model, struct replay *replay,
                            const struct stragglers *stragglers);

#endif
