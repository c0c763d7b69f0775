/* Decides whether a command's output may replace an existing file. No output replaces an input, a
 * credential, a trace or a part of a store.
 *
 * Call one of the first two functions before the long work. Each checks at once, and again when the
 * finished temporary file is renamed to `path`, since a file may appear in between. `request` names
 * the command's inputs, and is NULL if it has none. A refusal is -EEXIST. */
#ifndef COLLECTOR_OUTPUT_OVERWRITE_H
#define COLLECTOR_OUTPUT_OVERWRITE_H

#include "analysis/analyse.h"

/* For the result of an analysis, which replaces only text that is not a trace, such as an earlier
 * result. */
int overwrite_guard_result(const char *path, const struct analysis_request *request,
                           struct error *err);

/* For a timeline. It is refused if `path` is another tool's trace. Any other file there is renamed
 * with a number, unless it has the same bytes. */
int overwrite_guard_timeline(const char *path, const struct analysis_request *request,
                             struct error *err);

/* Checks the folders of --logdir and --split-ranks. */
int overwrite_check_exports(const struct analysis_request *request, struct error *err);

#endif
