/* Has a child process write a run's timeline, or that of one capture. The task's messages are then
 * the lines for the user; a capture's do not name the file, which its command may put elsewhere. */
#ifndef COLLECTOR_WRITER_H
#define COLLECTOR_WRITER_H

#include "collector/run.h"

/* The child's first argument, and how many follow. */
#define WRITER_ARGUMENT "--for-writer"
#define WRITER_WORDS 5

/* Its exit status when a disk was full. */
#define WRITER_EXIT_NO_ROOM 75

/* `capture` is 0 for the whole job. A `timeline` that is named as an excerpt becomes one. */
void writer_start(const struct run *run, struct task *task, const char *timeline, uint32_t capture);

/* The child. Returns the exit status. */
int writer_main(char **words);

/* The line for a timeline that could not be written. */
void writer_add_remedy(const char *store, uint32_t capture, struct buffer *out);

#endif
