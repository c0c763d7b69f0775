/* The host's raw clock, which stamps every event, and its relation to the wall clock. */
#ifndef BASE_CLOCK_H
#define BASE_CLOCK_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define NS_PER_US INT64_C(1000)
#define NS_PER_MS INT64_C(1000000)
#define NS_PER_S INT64_C(1000000000)

#define HOST_NAME_BYTES 256

static inline int64_t clock_timespec_ns(struct timespec t)
{
    return t.tv_sec * NS_PER_S + t.tv_nsec;
}

/* CLOCK_MONOTONIC_RAW, which NTP neither steps nor slews. */
static inline int64_t clock_now_ns(void)
{
    struct timespec t;

    clock_gettime(CLOCK_MONOTONIC_RAW, &t);
    return clock_timespec_ns(t);
}

/* One instant on both clocks, to within error_ns. */
struct clock_pair {
    int64_t raw_ns;
    int64_t unix_ns;
    int64_t error_ns;
};

struct clock_pair clock_read_pair(void);

/* CLUSTERTRACE_HOST, or else the kernel's host name. */
void clock_host_name(char name[HOST_NAME_BYTES]);

/* Equal in two processes that share a host name, a boot and a time namespace. */
uint64_t clock_identity(void);

/* So long from now on CLOCK_MONOTONIC, for pthread_cond_clockwait(). */
struct timespec clock_deadline(int64_t duration_ns);

/* Whether a clock of processor time has moved on from *last_ns, which gets its reading. */
bool clock_has_advanced(clockid_t clock, int64_t *last_ns);

/* Sleeps the whole time, whatever signals arrive. */
void clock_sleep_ns(int64_t duration_ns);

#endif
