/* Prints messages about one job on the collector's standard error. `collector serve` starts each
 * line with "[JOB] ". */
#ifndef COLLECTOR_JOB_JOB_LOG_H
#define COLLECTOR_JOB_JOB_LOG_H

#include "collector/job/job.h"

/* Prints `lines`, which must be safe for a terminal. The last newline is optional. */
void job_log(const struct job *job, const char *lines);

/* Prints one line of three parts, and escapes the control characters in `text`. */
void job_log_untrusted(const struct job *job, const char *before, const char *text,
                       const char *after);

/* As job_log(), and also has rank 0's agent print the lines if the job's owner cannot see the
 * collector's output. */
void job_log_and_forward(struct job *job, const char *lines);

#endif
