/* Steps that have lost their detail to a cap or to --keep-last. They keep their times, and each
 * rank's time in collectives. Means, savings and predictions come from the steps after them. */
#ifndef ANALYSIS_STEPS_TRIMMED_H
#define ANALYSIS_STEPS_TRIMMED_H

#include "analysis/diagnose/stragglers.h"

/* After the sweep: marks those steps, and tells waiting from transfer in their summaries. False
 * when out of memory, as is the next. */
bool trimmed_mark_steps(struct model *model);

/* Lists the ranks that were late in them, unless they are listed already. */
bool trimmed_find_stragglers(struct stragglers *stragglers, const struct model *model);

/* Adds what the answer lacks because of them. */
void trimmed_explain(const struct model *model);

#endif
