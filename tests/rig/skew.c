/* Preloaded on a test node, gives all its processes one clock that is ahead and runs fast.
 *
 * RIG_SKEW="OFFSET_NS DRIFT_PPB SINCE_NS", where SINCE_NS is the true CLOCK_REALTIME at which the
 * drift began. The kernel's packet timestamps are skewed alike. Absolute timeouts are not, so they
 * fire late by the skew. A test reads the true time through dlsym(libc handle, "clock_gettime").
 *
 * RIG_STEPS names a file of steps, laid out as in steps.h, which may grow while the process runs.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "steps.h"

#define NS_PER_S 1000000000LL

static int (*true_gettime)(clockid_t, struct timespec *);
static long long offset_ns, drift_ppb;
static int64_t since_ns[CLOCK_TAI + 1]; /* when the drift began, on each clock */
static const struct steps *steps;

static void map_steps(void)
{
    const char *path = getenv("RIG_STEPS");
    int fd = path && !steps ? open(path, O_RDONLY) : -1;

    if (fd < 0)
        return;
    void *mapped = mmap(NULL, sizeof(*steps), PROT_READ, MAP_SHARED, fd, 0);

    steps = mapped == MAP_FAILED ? NULL : mapped;
    close(fd);
}

/* The sum of the steps up to a true CLOCK_REALTIME. Timers go on undisturbed. */
static int64_t stepped_ns(clockid_t id, int64_t until_ns)
{
    /* Acquire: pairs with the release in step.c. */
    int count = steps ? atomic_load_explicit(&steps->count, memory_order_acquire) : 0;
    int64_t sum_ns = 0;

    for (int i = 0; i < count && steps->items[i].at_ns <= until_ns; i++) {
        if (id == CLOCK_MONOTONIC_RAW)
            sum_ns += steps->items[i].raw_ns;
        else if (id == CLOCK_REALTIME || id == CLOCK_REALTIME_COARSE)
            sum_ns += steps->items[i].wall_ns;
    }
    return sum_ns;
}

static int64_t to_ns(struct timespec t)
{
    return t.tv_sec * NS_PER_S + t.tv_nsec;
}

__attribute__((constructor)) static void setup(void)
{
    const char *setting = getenv("RIG_SKEW");
    long long since_real_ns = 0;

    if (setting)
        sscanf(setting, "%lld %lld %lld", &offset_ns, &drift_ppb, &since_real_ns);
    map_steps();
    true_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    for (clockid_t id = 0; id <= CLOCK_TAI; id++) {
        struct timespec real, other;

        true_gettime(CLOCK_REALTIME, &real);
        if (true_gettime(id, &other) == 0)
            since_ns[id] = to_ns(other) - (to_ns(real) - since_real_ns);
    }
}

static void skew(clockid_t id, struct timespec *t, int64_t until_ns)
{
    int64_t ns = to_ns(*t);

    ns += offset_ns + (int64_t)((double)(ns - since_ns[id]) * drift_ppb / NS_PER_S);
    ns += stepped_ns(id, until_ns);
    *t = (struct timespec){ns / NS_PER_S, ns % NS_PER_S};
}

int clock_gettime(clockid_t id, struct timespec *t)
{
    if (!true_gettime)
        setup();
    int result = true_gettime(id, t);
    int cpu_time = id == CLOCK_PROCESS_CPUTIME_ID || id == CLOCK_THREAD_CPUTIME_ID;

    if (result == 0 && id >= 0 && id <= CLOCK_TAI && !cpu_time)
        skew(id, t, INT64_MAX);
    return result;
}

int gettimeofday(struct timeval *restrict tv, void *restrict zone)
{
    struct timespec t;

    (void)zone;
    clock_gettime(CLOCK_REALTIME, &t);
    *tv = (struct timeval){t.tv_sec, t.tv_nsec / 1000};
    return 0;
}

static void skew_packet_stamps(struct msghdr *message)
{
    for (struct cmsghdr *c = CMSG_FIRSTHDR(message); c; c = CMSG_NXTHDR(message, c)) {
        struct timespec *stamp = (struct timespec *)CMSG_DATA(c);

        if (c->cmsg_level == SOL_SOCKET &&
            (c->cmsg_type == SCM_TIMESTAMPNS || c->cmsg_type == SCM_TIMESTAMPING) && stamp->tv_sec)
            skew(CLOCK_REALTIME, stamp, to_ns(*stamp));
    }
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    static ssize_t (*next)(int, struct msghdr *, int);

    if (!next)
        next = dlsym(RTLD_NEXT, "recvmsg");
    ssize_t size = next(fd, message, flags);

    if (size >= 0)
        skew_packet_stamps(message);
    return size;
}

int recvmmsg(int fd, struct mmsghdr *messages, unsigned count, int flags, struct timespec *timeout)
{
    static int (*next)(int, struct mmsghdr *, unsigned, int, struct timespec *);

    if (!next)
        next = dlsym(RTLD_NEXT, "recvmmsg");
    int received = next(fd, messages, count, flags, timeout);

    for (int i = 0; i < received; i++)
        skew_packet_stamps(&messages[i].msg_hdr);
    return received;
}
