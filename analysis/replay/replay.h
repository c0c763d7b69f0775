/* Simulates the job from its model, to predict the step time after a change. Each rank does its
 * recorded work. Each operation waits for the partners that it needs, and then takes the mean time
 * of its kind. Not thread-safe. A failure to read the model's arrays shows in its pager. */
#ifndef ANALYSIS_REPLAY_REPLAY_H
#define ANALYSIS_REPLAY_REPLAY_H

#include "analysis/replay/delays.h"
#include "analysis/replay/what_if.h"

struct replay;

/* Prepares the replay and runs it once unchanged. Borrows the model, which must have been through
 * stages_find(). Returns NULL when out of memory. */
struct replay *replay_create(struct step_model *model);
void replay_destroy(struct replay *replay);

/* Borrows measured delays. Until then, a change to those has no effect. */
void replay_set_delays(struct replay *replay, const struct delays *delays);

/* Prepares for changes that remove a GPU's idle time. Until then, they leave the transfers that
 * filled its gaps. Returns false when out of memory. */
bool replay_find_starved(struct replay *replay);

/* Returns the mean steady step of the unchanged replay. Its distance from the measured step shows
 * how well the replay fits the job. */
double replay_unchanged_ns(const struct replay *replay);

/* Predicts the mean steady step after a change. The measured step is scaled by the ratio of the
 * changed replay to the unchanged one, so that most of the replay's own error cancels out. */
int64_t replay_predict(struct replay *replay, const struct what_if *change);

/* Returns the change that brings a slow host's or pair's links up to the typical rate. */
struct link_change replay_fix_link(const struct step_model *model, const struct slow_place *place);

#endif
