/* The model's tables, added to the report's answer. docs/diagnosis.md defines each figure. */
#ifndef ANALYSIS_DIAGNOSE_TABLES_H
#define ANALYSIS_DIAGNOSE_TABLES_H

#include "analysis/diagnose/stragglers.h"

/* With `brief`, not each rank in each step, nor the critical path. */
void tables_add_steps(const struct model *model, bool brief);

/* And the pipeline's stages. False when out of memory. */
bool tables_add_stragglers(const struct model *model, const struct replay *replay,
                           const struct stragglers *stragglers);

#endif
