/* Finds the collectives that seem to hold a GPU up only because its host had launched no kernel.
 *
 * With a slow host, a prefetch ends in a gap between kernels, just as a collective does whose
 * result the next kernel needs. The other calls of its kind tell the two apart: compute runs during
 * the first, and waits for the second. */
#ifndef ANALYSIS_REPLAY_STARVED_ENDS_H
#define ANALYSIS_REPLAY_STARVED_ENDS_H

#include "analysis/replay/op_costs.h"

/* Sets `is_starved` in the turns of replay_order.h. Returns false when out of memory. */
bool starved_ends_mark(struct step_model *model, const struct op_costs *costs,
                       struct paged_array *turns, size_t slot_count);

#endif
