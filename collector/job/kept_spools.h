/* Detects nodes that have given up. An agent that cannot reach its collector leaves its spool in
 * the job's directory. If the collector shares that directory, it learns from the spool that the
 * node will not return, even during a network outage. */
#ifndef COLLECTOR_JOB_KEPT_SPOOLS_H
#define COLLECTOR_JOB_KEPT_SPOOLS_H

#include "collector/job/job.h"

/* Sets `has_given_up` for each stream whose complete spool is in `directory`. */
void kept_spools_notice(struct job *job, const char *directory);

#endif
