/* Runs the user's command transparently: it gets our standard streams, signal mask and process
 * group, and receives each signal exactly once, as if this process were not in between.
 *
 * Call child_create() before starting any thread, and use the child from one thread. To capture a
 * helper's output instead, see subprocess.h. */
#ifndef BASE_PROCESS_CHILD_H
#define BASE_PROCESS_CHILD_H

#include "base/file.h"

/* The exit statuses that a shell uses for a command that it cannot run. */
#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127

struct child;

/* Finds a program as a shell would, without following links. Returns 0, -ENOENT or -EACCES. After a
 * failure *path is `name` if that has a slash, and otherwise empty. */
int child_find_command(const char *name, struct path *path);

/* Checks that `name` is a program that can be run. Fails with -ENOENT or -EACCES, and a message
 * that says what to correct. */
int child_check_command(const char *name, struct error *err);

/* The exit status for a failure of child_check_command() or child_start(). */
static inline int child_exit_status_for(int rc)
{
    return rc == -ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

/* Blocks all signals and receives them through child_fd() instead. Threads that start later inherit
 * the mask. A server that runs no command can use this just for the signals. */
int child_create(struct child **out, struct error *err);
void child_destroy(struct child *child);

/* Starts the command. `environment` is a NULL-terminated list of NAME=VALUE, which adds to ours or
 * overrides it. The command is killed if this process dies. */
int child_start(struct child *child, char *const command[], char *const environment[],
                struct error *err);

int child_pid(const struct child *child);

/* Readable when child_poll() has work. */
int child_fd(const struct child *child);

/* Forwards pending signals, without blocking. Once the command has ended, returns true and sets its
 * wait status. */
bool child_poll(struct child *child, int *wait_status);

/* The number of requests to stop (SIGINT, SIGTERM, SIGHUP, SIGQUIT) received so far. */
int child_stop_requests(const struct child *child);

/* Exits with the command's exit status, or dies of the same signal as it did. */
_Noreturn void child_exit_alike(int wait_status);

/* Starts a background program in its own session, with /dev/null for its streams, default signal
 * handling and all allowed CPUs. It inherits only `fd_3` and `fd_4`, under those numbers; pass -1
 * for neither. Returns its pid, or -errno. */
int child_start_detached(char *const command[], int fd_3, int fd_4);

#endif
