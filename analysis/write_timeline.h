/* Writes a report's timeline and exports, and fits the timeline into the size that was asked for.
 */
#ifndef ANALYSIS_WRITE_TIMELINE_H
#define ANALYSIS_WRITE_TIMELINE_H

#include "analysis/analyse.h"
#include "merge/write/timeline.h"

/* `extras` lack only their header. The report gets a note if the timeline was reduced, or is too
 * large for a browser. */
int drawing_write(const struct analysis_request *request, struct report *report,
                  struct timeline *timeline, const struct timeline_extras *extras,
                  struct error *err);

#endif
