#include "agent/doctor/isolation.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/text.h"

#define REAP_WAIT_MS 1000

_Static_assert(sizeof(struct check_result) <= PIPE_BUF, "a result arrives whole or not at all");

static _Noreturn void run_child(check *run, const struct checked_run *plan, int fd)
{
    int null = open("/dev/null", O_RDWR);

    /* A child that is stuck in the kernel must not keep the launcher's pipes open. */
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO && null >= 0; stream++) {
        if (stream != fd)
            dup2(null, stream);
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});

    struct check_result result = run(plan);
    _exit(file_write_all(fd, &result, sizeof(result)) < 0);
}

struct isolation isolation_start(check *run, const struct checked_run *plan, int64_t limit_ns)
{
    int ends[2];

    /* While SIGCHLD is ignored, the kernel discards a child's exit status. */
    signal(SIGCHLD, SIG_DFL);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return (struct isolation){.pid = error_from_errno()};

    struct isolation isolation = {fork(), ends[0], limit_ns, clock_now_ns() + limit_ns};
    if (isolation.pid == 0)
        run_child(run, plan, ends[1]);
    if (isolation.pid < 0) {
        isolation.pid = error_from_errno();
        close(ends[0]);
    }
    close(ends[1]);
    return isolation;
}

static bool await_answer(const struct isolation *isolation)
{
    for (;;) {
        int64_t left_ms = (isolation->deadline_ns - clock_now_ns()) / NS_PER_MS;
        struct pollfd answer = {.fd = isolation->fd, .events = POLLIN};

        if (poll(&answer, 1, (int)CLAMP(left_ms, 0, INT_MAX)) > 0)
            return true;
        if (left_ms <= 0)
            return false;
    }
}

/* Waits only briefly, since even SIGKILL does not end a process that is stuck on a dead device. */
static int end_child(int pid)
{
    int wait_status = 0;

    kill(pid, SIGKILL);
    for (int i = 0; i < REAP_WAIT_MS && waitpid(pid, &wait_status, WNOHANG) == 0; i++)
        clock_sleep_ns(NS_PER_MS);
    return wait_status;
}

struct check_result isolation_finish(const struct isolation *isolation, const char *remedy)
{
    struct check_result result;

    if (isolation->pid < 0)
        return check_result(VERDICT_FAILED,
                            "cannot start a process (%s); raise `ulimit -u` and `ulimit -n`",
                            strerror(-isolation->pid));
    bool in_time = await_answer(isolation);
    bool whole = in_time && read(isolation->fd, &result, sizeof(result)) == sizeof(result);
    int wait_status = end_child(isolation->pid);

    close(isolation->fd);
    if (whole)
        return result;
    if (!in_time)
        return check_result(VERDICT_FAILED, "no answer within %s (--check-limit); %s",
                            text_duration((double)isolation->limit_ns).text, remedy);
    return check_result(VERDICT_FAILED, "the check crashed (%s); %s",
                        WIFSIGNALED(wait_status) ? strsignal(WTERMSIG(wait_status))
                                                 : "a library called exit",
                        remedy);
}
