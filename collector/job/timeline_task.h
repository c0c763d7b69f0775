/* Has a child process write a run's timeline, or that of one capture. The task's messages are then
 * the lines for the user; a capture's do not name the file, which its command may put elsewhere. */
#ifndef COLLECTOR_JOB_TIMELINE_TASK_H
#define COLLECTOR_JOB_TIMELINE_TASK_H

#include "collector/job/job.h"

/* The child's first argument, and how many follow. */
#define TIMELINE_TASK_ARGUMENT "--for-writer"
#define TIMELINE_TASK_WORDS 5

/* Its exit status when a disk was full. */
#define TIMELINE_TASK_EXIT_NO_ROOM 75

/* `capture` is 0 for the whole job. A `timeline` that is named as an excerpt becomes one. */
void timeline_task_start(const struct run *run, struct subprocess *task, const char *timeline,
                         uint32_t capture);

/* The child. Returns the exit status. */
int timeline_task_main(char **words);

/* The line for a timeline that could not be written. */
void timeline_task_add_remedy(const char *store, uint32_t capture, struct buffer *out);

#endif
