/* Runs this program again, so that an analysis neither delays intake nor takes the collector down
 * with it. The child has a low priority, heeds no signal but SIGKILL, and dies with us. */
#ifndef BASE_PROCESS_SUBPROCESS_H
#define BASE_PROCESS_SUBPROCESS_H

#include "base/buffer.h"

#define SUBPROCESS_MAX_WORDS 16

/* All zeroes is idle. */
struct subprocess {
    int pid;
    int output_fd, messages_fd;
    int64_t worked_ns;

    /* Of the last one that ended. `messages` says why one failed, however it did. */
    bool succeeded;
    int exit_status; /* 0 if it did not exit */
    struct buffer output, messages;
};

/* `words` follow the program's name and end with NULL. A failure to start shows at the next poll.
 */
void subprocess_start(struct subprocess *task, const char *const words[]);

static inline bool subprocess_is_running(const struct subprocess *task)
{
    return task->pid;
}

/* Whether it has run on a processor since the last call, unlike one that is stuck in a file. */
bool subprocess_has_worked(struct subprocess *task);

/* True once, when it has ended. */
bool subprocess_poll(struct subprocess *task);

/* Kills it if it runs, and frees the results. */
void subprocess_stop(struct subprocess *task);

#endif
