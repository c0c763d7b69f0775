/* An agent that gives up on its collector leaves its spool in the job's directory. A collector that
 * shares the directory learns from that, even across a cut, that the node will not return. */
#ifndef COLLECTOR_JOB_KEPT_SPOOLS_H
#define COLLECTOR_JOB_KEPT_SPOOLS_H

#include "collector/job/job.h"

/* Sets `has_given_up` of each stream whose spool is there. */
void kept_spools_notice(struct job *job, const char *directory);

#endif
