#include "base/process/child.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/process/descriptor.h"

/* A signal sent to our process group reaches the command directly, while one sent only to us must
 * be forwarded, and the receiver cannot tell the two apart. So we keep an idle third process in the
 * group, the witness. It has the signal pending exactly when the whole group was signalled. */
struct child {
    pid_t pid;
    pid_t witness;
    int witness_fd;
    int signal_fd;
    sigset_t original_mask;
    struct sigaction original_on_child;
    int stop_requests;
    bool ended;
    int wait_status;
};

static int check_program(const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return -ENOENT;
    return S_ISREG(status.st_mode) && access(path, X_OK) == 0 ? 0 : -EACCES;
}

static int describe_failure(const char *name, int rc, struct error *err)
{
    if (rc == -EACCES)
        return error_set(err, rc, "cannot run %s: it is not an executable file; check its mode",
                         name);
    if (rc != -ENOENT)
        return error_set(err, rc, "cannot run %s: %s", name, strerror(-rc));
    if (strchr(name, '/') && file_exists(name))
        return error_set(err, rc, "cannot run %s: its interpreter is missing; check its #! line",
                         name);
    if (strchr(name, '/'))
        return error_set(err, rc, "cannot run %s: no such file; check the path", name);
    if (check_program(name) == 0)
        return error_set(err, rc, "cannot run %s: command not found; write ./%s", name, name);
    return error_set(err, rc, "cannot run %s: command not found; check the name and PATH", name);
}

int child_find_command(const char *name, struct path *path)
{
    const char *folders = getenv("PATH");
    int rc = -ENOENT;

    *path = path_format("%s", name);
    if (strchr(name, '/'))
        return check_program(name);
    for (folders = folders ? folders : "/bin:/usr/bin"; *name; folders++) {
        int size = (int)strcspn(folders, ":");

        *path = size ? path_format("%.*s/%s", size, folders, name) : path_format("./%s", name);
        int found = check_program(path->text);

        if (found == 0)
            return 0;
        rc = found == -ENOENT ? rc : found;
        if (!*(folders += size))
            break;
    }
    path->text[0] = '\0';
    return rc;
}

int child_check_command(const char *name, struct error *err)
{
    int rc = child_find_command(name, &(struct path){""});

    return rc < 0 ? describe_failure(name, rc, err) : 0;
}

/* Closes every descriptor from `first` up. Safe between fork and exec in a threaded program. */
static void close_from(int first)
{
    struct rlimit limit = {.rlim_cur = 1024};

#ifdef SYS_close_range
    if (syscall(SYS_close_range, first, ~0u, 0) == 0)
        return;
#endif
    getrlimit(RLIMIT_NOFILE, &limit);
    for (int fd = first; (rlim_t)fd < limit.rlim_cur && fd < 65536; fd++)
        close(fd);
}

/* Renames the witness. Otherwise `pkill gpuagent` would hit it too, and look like a signal to the
 * whole group. */
static void disguise_witness(void)
{
    static const char name[] = "signal-witness";
    char line[4096];
    int fd = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    size_t size = 0;

    for (ssize_t got; fd >= 0 && (got = read(fd, line, sizeof(line))) > 0;)
        size += (size_t)got;
    prctl(PR_SET_NAME, name);
    memset(program_invocation_name, 0, size);
    if (size >= sizeof(name))
        memcpy(program_invocation_name, name, sizeof(name));
}

/* For each signal number that it reads, answers whether that signal is pending, and clears it. */
static _Noreturn void run_witness(int fd)
{
    int number;

    disguise_witness();
    dup2(fd, STDIN_FILENO);
    close_from(1);
    while (read(STDIN_FILENO, &number, sizeof(number)) == sizeof(number)) {
        sigset_t asked;

        sigemptyset(&asked);
        sigaddset(&asked, number);
        char seen = (char)(sigtimedwait(&asked, NULL, &(struct timespec){0}) == number);
        if (write(STDIN_FILENO, &seen, 1) != 1)
            break;
    }
    _exit(0);
}

static void start_witness(struct child *child)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return;
    child->witness = fork();
    if (child->witness == 0)
        run_witness(ends[1]);
    close(ends[1]);
    child->witness_fd = ends[0];
}

static void stop_witness(struct child *child)
{
    if (child->witness > 0) {
        kill(child->witness, SIGKILL);
        waitpid(child->witness, NULL, 0);
    }
    descriptor_close(&child->witness_fd);
    child->witness = -1;
}

/* The kernel signals a group's newest member first, so the witness has it before we ask. */
static bool group_was_signalled(const struct child *child, int number)
{
    char seen = 0;

    return child->witness > 0 &&
           send(child->witness_fd, &number, sizeof(number), MSG_NOSIGNAL) == sizeof(number) &&
           read(child->witness_fd, &seen, 1) == 1 && seen;
}

int child_create(struct child **out, struct error *err)
{
    struct child *child = calloc(1, sizeof(*child));
    sigset_t all;

    if (!child)
        return error_no_memory(err);
    child->witness_fd = -1;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &child->original_mask);
    /* If SIGCHLD is ignored, the kernel discards the exit status. */
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &child->original_on_child);
    child->signal_fd = signalfd(-1, &all, SFD_CLOEXEC | SFD_NONBLOCK);
    if (child->signal_fd < 0) {
        free(child);
        return error_system(err, "cannot receive signals");
    }
    *out = child;
    return 0;
}

void child_destroy(struct child *child)
{
    if (!child)
        return;
    stop_witness(child);
    close(child->signal_fd);
    free(child);
}

static char **extend_environment(char *const extra[])
{
    size_t count = 0, extra_count = 0;

    while (environ[count])
        count++;
    while (extra[extra_count])
        extra_count++;
    char **all = calloc(count + extra_count + 1, sizeof(*all));
    if (!all)
        return NULL;
    memcpy(all, environ, count * sizeof(*all));
    for (; *extra; extra++) {
        size_t at = 0, name_size = strcspn(*extra, "=") + 1;

        while (all[at] && strncmp(all[at], *extra, name_size) != 0)
            at++;
        all[at] = *extra;
    }
    return all;
}

static _Noreturn void become_command(const struct child *child, pid_t parent, char *const command[],
                                     char *const environment[], int report_fd)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        raise(SIGKILL);
    sigaction(SIGCHLD, &child->original_on_child, NULL);
    sigprocmask(SIG_SETMASK, &child->original_mask, NULL);
    execvpe(command[0], command, environment);

    int cause = errno;
    file_write_all(report_fd, &cause, sizeof(cause));
    _exit(EXIT_NOT_FOUND);
}

int child_start(struct child *child, char *const command[], char *const environment[],
                struct error *err)
{
    char **all = extend_environment(environment);
    pid_t parent = getpid();
    int report[2], cause = 0;

    if (!all || pipe2(report, O_CLOEXEC) < 0) {
        free(all);
        return error_system(err, "cannot run %s", command[0]);
    }
    child->pid = fork();
    if (child->pid == 0)
        become_command(child, parent, command, all, report[1]);
    if (child->pid < 0)
        cause = errno;
    free(all);
    close(report[1]);
    /* Started after the command, so that the witness never has a signal that the command missed. */
    start_witness(child);
    if (child->pid > 0 && read(report[0], &cause, sizeof(cause)) == sizeof(cause))
        waitpid(child->pid, NULL, 0);
    close(report[0]);
    if (!cause)
        return 0;
    child->pid = 0;
    stop_witness(child);
    return describe_failure(command[0], -cause, err);
}

int child_pid(const struct child *child)
{
    return child->pid;
}

int child_fd(const struct child *child)
{
    return child->signal_fd;
}

static void pass_on(struct child *child, const struct signalfd_siginfo *info)
{
    int number = (int)info->ssi_signo;

    child->stop_requests +=
        number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT;
    /* Signals that we raise ourselves, such as SIGPIPE, are not forwarded. */
    if (child->pid <= 0 || child->ended || number == SIGCHLD || (pid_t)info->ssi_pid == getpid())
        return;
    /* A witness that was stopped with the group cannot answer, so replace it. */
    if (number == SIGCONT && child->witness > 0 &&
        waitpid(child->witness, NULL, WNOHANG | WUNTRACED) == child->witness) {
        stop_witness(child);
        start_witness(child);
    }
    if (info->ssi_code == SI_QUEUE)
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        sigqueue(child->pid, number, (union sigval){.sival_ptr = (void *)(uintptr_t)info->ssi_ptr});
    else if (!group_was_signalled(child, number))
        kill(child->pid, number);
}

bool child_poll(struct child *child, int *wait_status)
{
    struct signalfd_siginfo info;
    int status;

    while (read(child->signal_fd, &info, sizeof(info)) == sizeof(info))
        pass_on(child, &info);
    if (child->pid > 0 && !child->ended && waitpid(child->pid, &status, WNOHANG | WUNTRACED) > 0) {
        /* The shell watches us and not the command, so stop too when Ctrl-Z has stopped it. */
        if (WIFSTOPPED(status) && WSTOPSIG(status) != SIGSTOP)
            raise(SIGSTOP);
        child->ended = !WIFSTOPPED(status);
        child->wait_status = status;
    }
    if (child->ended)
        stop_witness(child);
    *wait_status = child->wait_status;
    return child->ended;
}

int child_stop_requests(const struct child *child)
{
    return child->stop_requests;
}

void child_exit_alike(int wait_status)
{
    if (!WIFSIGNALED(wait_status))
        exit(WEXITSTATUS(wait_status));

    int number = WTERMSIG(wait_status);
    sigset_t only;

    /* Dump no core, which would overwrite the command's. */
    prctl(PR_SET_DUMPABLE, 0);
    signal(number, SIG_DFL);
    sigemptyset(&only);
    sigaddset(&only, number);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    _exit(128 + number);
}

static _Noreturn void become_detached(char *const command[], int fd_3, int fd_4)
{
    int kept[] = {fcntl(fd_3, F_DUPFD, 5), fcntl(fd_4, F_DUPFD, 5)};
    int null = open("/dev/null", O_RDWR);
    cpu_set_t cpus;
    sigset_t none;

    setsid();
    for (int fd = 0; fd < 3; fd++)
        dup2(null, fd);
    for (int i = 0; i < 2; i++) {
        if (dup2(kept[i], 3 + i) < 0)
            close(3 + i);
    }
    close_from(5);
    /* mpirun pins each rank to a core, and a helper must not compete for that core. */
    memset(&cpus, 0xff, sizeof(cpus));
    sched_setaffinity(0, sizeof(cpus), &cpus);
    /* Ignoring a signal also discards one that was sent to the group that we have just left. */
    for (int number = 1; number < NSIG; number++) {
        signal(number, SIG_IGN);
        signal(number, SIG_DFL);
    }
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execv(command[0], command);
    _exit(EXIT_NOT_FOUND);
}

int child_start_detached(char *const command[], int fd_3, int fd_4)
{
    pid_t pid = fork();

    if (pid == 0)
        become_detached(command, fd_3, fd_4);
    return pid < 0 ? error_from_errno() : pid;
}
