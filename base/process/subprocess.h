/* Runs a child process and captures its standard output and error. (child.h is for the user's own
 * command, which keeps our streams.)
 *
 * The output goes to files in memory, so a full disk does no harm and there is no pipe to drain.
 * The first 64 MiB of each are kept. The child inherits our signal mask, and is killed when the
 * thread that started it ends. One thread uses each struct. */
#ifndef BASE_PROCESS_SUBPROCESS_H
#define BASE_PROCESS_SUBPROCESS_H

#include "base/buffer.h"

#define SUBPROCESS_MAX_WORDS 16

/* All zeroes is idle. */
struct subprocess {
    int pid;
    int output_fd, messages_fd;
    int64_t worked_ns; /* its CPU time at the last subprocess_has_worked() */
    bool is_analysis;  /* started by subprocess_start() */

    /* The results of the last child that ended. */
    bool succeeded;
    int exit_status;                /* 0 if a signal killed it */
    struct buffer output, messages; /* its standard output and error */
};

/* Runs this program again at a low priority, so that an analysis neither delays the collector nor
 * crashes it. `words` are the arguments, ended by NULL. After child_create(), the child heeds no
 * signal but SIGKILL. If it fails in any way, even to start, the next poll reports that, and
 * `messages` says why. */
void subprocess_start(struct subprocess *task, const char *const words[]);

/* Starts another program, which is looked for in PATH. `command` ends with NULL. On failure it
 * returns -errno and leaves the task idle. */
int subprocess_start_program(struct subprocess *task, const char *const command[]);

/* subprocess_start_program(), and then waits for the child to end. */
int subprocess_run(struct subprocess *task, const char *const command[]);

static inline bool subprocess_is_running(const struct subprocess *task)
{
    return task->pid;
}

/* Whether the child has used CPU time since the last call. One that is stuck in I/O has not. */
bool subprocess_has_worked(struct subprocess *task);

/* Never blocks. Returns true once, when the child has ended and its results are filled in. */
bool subprocess_poll(struct subprocess *task);

/* Kills the child if it is running, waits for it, and frees the results. */
void subprocess_stop(struct subprocess *task);

#endif
