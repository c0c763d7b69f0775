/* `collector predict`: the step time after the change that the user describes, or after each of a
 * few example changes if there is none. */
#ifndef ANALYSIS_DIAGNOSE_PREDICT_H
#define ANALYSIS_DIAGNOSE_PREDICT_H

#include "analysis/diagnose/diagnose.h"
#include "analysis/stragglers/stragglers.h"

/* Adds the tables `fit`, `predictions` and `peaks` to the report's JSON. Fails with -EINVAL if the
 * request names a rank or host that it cannot change, or scales a job without collectives. */
int predict_add_to_report(const struct diagnose_request *request, struct step_model *model,
                          struct replay *replay, const struct stragglers *stragglers,
                          struct error *err);

#endif
