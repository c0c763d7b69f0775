/* What a collector tells a job's agents. A receipt that still waits is replaced by the next, so
 * each repeats the latest orders, and lines for the user are offered until one has left with them.
 */
#ifndef COLLECTOR_JOB_ACKS_H
#define COLLECTOR_JOB_ACKS_H

#include "collector/job/job.h"

/* Does nothing if the stream has no upload. */
void acks_send(struct job_progress_stream *stream);

/* Before a stream loses its upload. */
void acks_settle(struct job_progress_stream *stream);

/* Rank 0's agent prints them, or another if that is out of reach. */
void acks_add_lines(struct run *run, const char *lines);

#endif
