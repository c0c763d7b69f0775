/* Writes the timeline of a collector that serves one job, and shows its agents that it is at work.
 */
#ifndef COLLECTOR_COLLECT_TIMELINE_H
#define COLLECTOR_COLLECT_TIMELINE_H

#include "collector/collect.h"
#include "collector/intake.h"

/* Adds the summary, or the error, to `here` for this terminal and to `there` for rank 0's. The
 * intake's router may be called from another thread meanwhile. */
int collect_timeline_write(const struct collect_request *request, struct intake *intake,
                           struct run *run, struct buffer *here, struct buffer *there);

#endif
