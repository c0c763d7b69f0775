/* Splits each rank's time into the parts of its steps, and reads its work at each of its points. */
#ifndef ANALYSIS_PACE_SWEEP_H
#define ANALYSIS_PACE_SWEEP_H

#include "analysis/pace/model.h"

/* These put what the sweep needs into a sorter of its own. */
int sweep_add_event(struct sorter *spans, struct model *model, const struct event *event,
                    struct error *err);
int sweep_add_launch(struct sorter *spans, struct model *model, const struct match *match,
                     struct error *err);

int sweep_run(struct sorter *spans, struct model *model, struct error *err);

#endif
