/* Writes a job's timeline, or that of one capture, in a child process. So the work neither delays
 * the agents' uploads nor can crash the collector.
 *
 * When the child has ended, its `messages` are the summary or the error for the user. A capture's
 * summary does not name the file, since its command may save that elsewhere. */
#ifndef COLLECTOR_JOB_TIMELINE_TASK_H
#define COLLECTOR_JOB_TIMELINE_TASK_H

#include "collector/job/job.h"

/* The child's first argument, and how many follow it. */
#define TIMELINE_TASK_ARGUMENT "--for-writer"
#define TIMELINE_TASK_WORDS 4

/* The child's exit status when a disk was full. */
#define TIMELINE_TASK_EXIT_NO_ROOM 75

/* Starts the child. `capture` is 0 for the whole job; only that gets the size limit and the
 * exports. If `timeline` ends in CAPTURES_EXCERPT_EXTENSION, the child writes a segment instead. */
void timeline_task_start(const struct job *job, struct subprocess *task, const char *timeline,
                         uint32_t capture);

/* The child's main(), given the arguments after the first. Returns the exit status. */
int timeline_task_main(char **words);

/* For a whole job: leaves the lines for the collector's own terminal in `messages`, and adds those
 * for rank 0's to `for_rank_0`. */
void timeline_task_split_summary(struct buffer *messages, struct buffer *for_rank_0);

/* Adds a line with the command that writes the timeline from the store by hand. */
void timeline_task_add_remedy(const char *store, uint32_t capture, struct buffer *out);

#endif
