/* Writes the timeline of a collector that serves one job, and shows its agents that it is at work.
 */
#ifndef COLLECTOR_SERVER_SINGLE_JOB_TIMELINE_H
#define COLLECTOR_SERVER_SINGLE_JOB_TIMELINE_H

#include "collector/server/agent_rpc.h"
#include "collector/server/single_job.h"

/* Adds the summary, or the error, to `here` for this terminal and to `there` for rank 0's. The
 * intake's router may be called from another thread meanwhile. */
int single_job_timeline_write(const struct single_job_request *request, struct agent_rpc *intake,
                              struct run *run, struct buffer *here, struct buffer *there);

#endif
