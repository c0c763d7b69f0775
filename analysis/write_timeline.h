/* Writes the timeline and the exports at the end of analyse(). With --max-size, it searches for the
 * least reduction that makes the timeline fit. */
#ifndef ANALYSIS_WRITE_TIMELINE_H
#define ANALYSIS_WRITE_TIMELINE_H

#include "analysis/analyse.h"
#include "merge/write/timeline.h"

/* This fills in the header of `extras`; the caller sets the rest. The report gets a note if the
 * timeline was reduced, or may be too large for a browser. Returns -EFBIG if even the smallest
 * timeline exceeds --max-size. */
int write_timeline(const struct analysis_request *request, struct report *report,
                   struct timeline *timeline, const struct timeline_extras *extras,
                   struct error *err);

#endif
