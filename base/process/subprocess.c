#include "base/process/subprocess.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/process/child.h"

#define NICENESS 10
#define MAX_RESULT_BYTES (64 << 20)

/* It inherits the mask that child_create() set. The link still works after an upgrade. */
static _Noreturn void become_task(const struct subprocess *task, pid_t parent,
                                  char *const command[])
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent && dup2(task->output_fd, STDOUT_FILENO) >= 0 &&
        dup2(task->messages_fd, STDERR_FILENO) >= 0) {
        setpriority(PRIO_PROCESS, 0, NICENESS);
        execv("/proc/self/exe", command);
    }
    _exit(EXIT_NOT_EXECUTABLE);
}

void subprocess_start(struct subprocess *task, const char *const words[])
{
    char *command[SUBPROCESS_MAX_WORDS + 2] = {"collector"};
    pid_t parent = getpid();

    for (size_t i = 0; i < SUBPROCESS_MAX_WORDS && words[i]; i++)
        command[i + 1] = (char *)words[i];
    subprocess_stop(task);
    /* In memory, since the disk may be full, and unlike a pipe never in need of draining. */
    task->output_fd = memfd_create("output", MFD_CLOEXEC);
    task->messages_fd = memfd_create("messages", MFD_CLOEXEC);
    task->pid = task->output_fd < 0 || task->messages_fd < 0 ? -1 : fork();
    if (task->pid == 0)
        become_task(task, parent, command);
    if (task->pid < 0)
        buffer_printf(&task->messages, "error: cannot start an analysis: %s\n", strerror(errno));
}

static void take_result(int fd, struct buffer *out)
{
    char block[16384];

    if (fd < 0)
        return;
    for (ssize_t got, at = 0;
         at < MAX_RESULT_BYTES && (got = file_read_at(fd, block, sizeof(block), at)) > 0; at += got)
        buffer_add(out, block, (size_t)got);
    close(fd);
}

bool subprocess_has_worked(struct subprocess *task)
{
    clockid_t clock;

    return task->pid > 0 && clock_getcpuclockid(task->pid, &clock) == 0 &&
           clock_has_advanced(clock, &task->worked_ns);
}

bool subprocess_poll(struct subprocess *task)
{
    int status = 0;

    if (!task->pid || (task->pid > 0 && waitpid(task->pid, &status, WNOHANG) == 0))
        return false;
    take_result(task->output_fd, &task->output);
    take_result(task->messages_fd, &task->messages);
    task->succeeded = task->pid > 0 && !status;
    task->exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
    task->pid = 0;
    if (WIFSIGNALED(status))
        buffer_printf(&task->messages, "error: the analysis was ended by signal %d\n",
                      WTERMSIG(status));
    else if (status && !task->messages.size)
        buffer_printf(&task->messages, "error: the analysis ended with status %d\n",
                      WEXITSTATUS(status));
    return true;
}

void subprocess_stop(struct subprocess *task)
{
    if (task->pid > 0) {
        kill(task->pid, SIGKILL);
        waitpid(task->pid, NULL, 0);
    }
    if (task->pid && task->output_fd >= 0)
        close(task->output_fd);
    if (task->pid && task->messages_fd >= 0)
        close(task->messages_fd);
    buffer_free(&task->output);
    buffer_free(&task->messages);
    *task = (struct subprocess){0};
}
