/* Decides whether a command's output may take the place of what is there. No output replaces an
 * input, a trace or a part of a store.
 *
 * Call one of the first two before the long work. Each checks at once, and again when the draft of
 * `path` gets its name, since a file may appear in between. `request` names the command's inputs,
 * and is NULL if it has none. */
#ifndef COLLECTOR_OUTPUT_OVERWRITE_H
#define COLLECTOR_OUTPUT_OVERWRITE_H

#include "analysis/analyse.h"

/* An answer replaces only text that is no trace, such as an earlier answer. */
int overwrite_guard_answer(const char *path, const struct analysis_request *request,
                           struct error *err);

/* A timeline is refused where another tool's trace is. Any other file there gets a number, unless
 * it has the same bytes. */
int overwrite_guard_timeline(const char *path, const struct analysis_request *request,
                             struct error *err);

/* For the folders of the request's exports. */
int overwrite_check_exports(const struct analysis_request *request, struct error *err);

#endif
