/* Adds the tables of `collector steps` and `collector stragglers` to the report's JSON. A lack of
 * memory shows in that buffer's `failed`. */
#ifndef ANALYSIS_DIAGNOSE_TABLES_H
#define ANALYSIS_DIAGNOSE_TABLES_H

#include "analysis/stragglers/stragglers.h"

/* Adds `step_source`, `steps` and `step_ranks`; and unless `brief`, the long tables `rank_steps`
 * and `critical_path`. Call path_find() first. */
void diagnose_add_step_tables(const struct step_model *model, bool brief);

/* Adds `stragglers`, `moving_cost_ns` and the pipeline's `stages`. */
void diagnose_add_straggler_tables(const struct step_model *model,
                                   const struct stragglers *stragglers);

#endif
