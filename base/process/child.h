/* Runs a command as if this process were not there: it gets our standard streams, signal mask and
 * process group, and every signal exactly once. Call child_create() before starting any thread. */
#ifndef BASE_PROCESS_CHILD_H
#define BASE_PROCESS_CHILD_H

#include <stdbool.h>

#include "base/file.h"

/* What a shell exits with. */
#define EXIT_NOT_EXECUTABLE 126
#define EXIT_NOT_FOUND 127

struct child;

/* Finds a program as a shell would, without following links. Returns 0, -ENOENT or -EACCES. After a
 * failure *path is `name` if that has a slash, and otherwise empty. */
int child_find_command(const char *name, struct path *path);

/* Fails with -ENOENT or -EACCES if `name` is not a program that PATH leads to. */
int child_check_command(const char *name, struct error *err);

static inline int child_exit_status_for(int rc)
{
    return rc == -ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

/* Blocks all signals and takes them over, so that threads started later have them blocked too. */
int child_create(struct child **out, struct error *err);
void child_destroy(struct child *child);

/* `environment` is a NULL-ended list of NAME=VALUE to add to ours. The command is killed if this
 * process is. */
int child_start(struct child *child, char *const command[], char *const environment[],
                struct error *err);

int child_pid(const struct child *child);

/* Readable when child_poll() has work. */
int child_fd(const struct child *child);

/* Passes on waiting signals. Once the command has ended, returns true and its wait status. */
bool child_poll(struct child *child, int *wait_status);

/* How often we were asked to stop (SIGINT, SIGTERM, SIGHUP, SIGQUIT) so far. */
int child_stop_requests(const struct child *child);

/* Ends this process the way that the command ended, by the same signal if there was one. */
_Noreturn void child_exit_alike(int wait_status);

/* Starts a program in a session of its own, with no streams, default signals and every allowed
 * CPU. It gets `fd_3` and `fd_4` under those numbers, unless they are -1. Returns its pid, or
 * -errno. */
int child_start_detached(char *const command[], int fd_3, int fd_4);

#endif
