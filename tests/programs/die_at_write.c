/* Preloaded, it kills each node agent just before or after one of its main thread's writes to a
 * file, a later one each time, as soon as the file ARMED exists. The file DEATHS gets a byte for
 * each. Once that is removed, the first agent that will no longer die makes the directory SPARED.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* gpuagent gives up on agents that all die at once. */
#define GRACE_NS 150000000

/* More than the moments around the writes of two batches. */
#define MOMENTS 17

static int deaths = -1;
static const char *armed, *spared;
static long moments_left;
static struct timespec started;

__attribute__((constructor)) static void prepare(int argc, char **argv)
{
    const char *path = getenv("DEATHS");

    if (argc < 2 || strcmp(argv[1], "--node-agent") != 0 || !path)
        return;
    armed = getenv("ARMED");
    spared = getenv("SPARED");
    deaths = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    moments_left = lseek(deaths, 0, SEEK_END) % MOMENTS;
    clock_gettime(CLOCK_MONOTONIC, &started);
}

static bool is_file(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink;
}

static void pass_moment(int fd)
{
    struct timespec now;

    if (!armed || !spared || access(armed, F_OK) < 0 || syscall(SYS_gettid) != getpid() ||
        !is_file(fd))
        return;
    if (!is_file(deaths)) {
        mkdir(spared, 0700);
        return;
    }
    clock_gettime(CLOCK_MONOTONIC, &now);
    if ((now.tv_sec - started.tv_sec) * 1000000000 + now.tv_nsec - started.tv_nsec > GRACE_NS &&
        moments_left-- == 0) {
        syscall(SYS_write, deaths, "x", 1);
        raise(SIGKILL);
    }
}

ssize_t write(int fd, const void *buf, size_t n)
{
    pass_moment(fd);
    ssize_t written = syscall(SYS_write, fd, buf, n);
    int saved_errno = errno;

    pass_moment(fd);
    errno = saved_errno;
    return written;
}
