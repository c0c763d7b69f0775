#include "base/process/subprocess.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/process/child.h"
#include "base/process/descriptor.h"

#define NICENESS 10
#define MAX_RESULT_BYTES (64 << 20)

/* Returns 0 or -errno. A failure leaves task->pid at -1. */
static int spawn(struct subprocess *task, const char *program, const char *const command[],
                 bool is_analysis)
{
    pid_t parent = getpid();

    subprocess_stop(task);
    task->is_analysis = is_analysis;
    task->output_fd = memfd_create("output", MFD_CLOEXEC);
    task->messages_fd = memfd_create("messages", MFD_CLOEXEC);
    task->pid = task->output_fd < 0 || task->messages_fd < 0 ? -1 : fork();
    if (task->pid)
        return task->pid < 0 ? error_from_errno() : 0;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (is_analysis)
        setpriority(PRIO_PROCESS, 0, NICENESS);
    if (getppid() == parent && dup2(task->output_fd, STDOUT_FILENO) >= 0 &&
        dup2(task->messages_fd, STDERR_FILENO) >= 0)
        execvp(program, (char *const *)command);
    _exit(EXIT_NOT_EXECUTABLE);
}

void subprocess_start(struct subprocess *task, const char *const words[])
{
    const char *command[SUBPROCESS_MAX_WORDS + 2] = {"collector"};

    for (size_t i = 0; i < SUBPROCESS_MAX_WORDS && words[i]; i++)
        command[i + 1] = words[i];
    /* This link still works after an upgrade has replaced the program's file. */
    if (spawn(task, "/proc/self/exe", command, true) < 0)
        buffer_printf(&task->messages, "error: cannot start an analysis: %s\n", strerror(errno));
}

int subprocess_start_program(struct subprocess *task, const char *const command[])
{
    struct path program;
    int rc = child_find_command(command[0], &program);

    if (rc < 0 || (rc = spawn(task, program.text, command, false)) < 0)
        subprocess_stop(task);
    return rc;
}

bool subprocess_has_worked(struct subprocess *task)
{
    clockid_t clock;

    return task->pid > 0 && clock_getcpuclockid(task->pid, &clock) == 0 &&
           clock_has_advanced(clock, &task->worked_ns);
}

/* Takes the results if the child has ended. `flags` are for waitpid(). */
static bool reap(struct subprocess *task, int flags)
{
    int status = 0;
    pid_t ended =
        task->pid > 0 ? TEMP_FAILURE_RETRY(waitpid(task->pid, &status, flags)) : task->pid;

    if (!ended)
        return false;
    descriptor_read_and_close(task->output_fd, MAX_RESULT_BYTES, &task->output);
    if (task->pid > 0)
        descriptor_read_and_close(task->messages_fd, MAX_RESULT_BYTES, &task->messages);
    else /* `messages` already says why it did not start. */
        descriptor_close(&task->messages_fd);
    task->succeeded = ended > 0 && !status;
    task->exit_status = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
    task->pid = 0;
    if (task->is_analysis && WIFSIGNALED(status))
        buffer_printf(&task->messages, "error: the analysis was killed by signal %d\n",
                      WTERMSIG(status));
    else if (task->is_analysis && status && !task->messages.size)
        buffer_printf(&task->messages, "error: the analysis ended with status %d\n",
                      WEXITSTATUS(status));
    return true;
}

bool subprocess_poll(struct subprocess *task)
{
    return reap(task, WNOHANG);
}

int subprocess_run(struct subprocess *task, const char *const command[])
{
    int rc = subprocess_start_program(task, command);

    reap(task, 0);
    return rc;
}

void subprocess_stop(struct subprocess *task)
{
    if (task->pid > 0)
        kill(task->pid, SIGKILL);
    reap(task, 0);
    buffer_free(&task->output);
    buffer_free(&task->messages);
    *task = (struct subprocess){0};
}
