/* Judges delays that lie in transfers, which the replay knows only by their means. Not
 * thread-safe. */
#ifndef ANALYSIS_STRAGGLERS_SLOW_TRANSFERS_H
#define ANALYSIS_STRAGGLERS_SLOW_TRANSFERS_H

#include "analysis/stragglers/faults.h"

/* Whether a fault's delays are in transfers that GPUs timed, which a busy host does not prolong. */
bool slow_transfers_are_on_gpus(const struct step_model *model, const struct fault *fault);

/* Whether most of a fault's delays come from transfers that take longer than the same ones do in
 * other steps, and not from additional ones. Sets `failed` when out of memory. */
bool slow_transfers_take_longer(struct faults *faults, const struct fault *fault);

/* Returns what delays add to the mean steady step, going by how much longer their steps are than
 * the others. That is at most the delays themselves. `delays_ns` has an int64_t for each step of
 * the job, from `first` on. */
int64_t slow_transfers_cost_ns(const struct step_model *model, struct paged_array *delays_ns,
                               size_t first);

/* Chooses between that cost and the replay's. The replay spreads the delays over all steps, which
 * is rough, so it counts only where the steps show far less: another fault then hides this one. */
static inline int64_t slow_transfers_choose_ns(int64_t seen_ns, int64_t replayed_ns)
{
    return seen_ns < replayed_ns / 2 ? replayed_ns : seen_ns;
}

/* These three tell when a link is slow. The first returns NULL when out of memory. */
struct paged_array *slow_transfers_create_steps(struct step_model *model);

/* Adds time on the slow link, and what a usual link takes, to the step of an operation. */
void slow_transfers_add(const struct step_model *model, struct paged_array *steps,
                        const struct rank_op *operation, double ns, double usual_ns);

/* Makes a fault of the steps in which the link takes over `ratio` times the usual, and destroys
 * `steps`. Only a fault that is not constant has a saving. The caller frees its timing's steps.
 * Returns false when out of memory, as when `steps` is NULL. */
bool slow_transfers_find_when(struct step_model *model, struct paged_array *steps, double ratio,
                              struct fault *fault);

#endif
