/* The host's raw monotonic clock, which timestamps every event, and its relation to the wall clock.
 * Thread-safe. */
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

/* One instant on both the raw clock and the wall clock, to within error_ns. */
struct clock_pair {
    int64_t raw_ns;
    int64_t unix_ns;
    int64_t error_ns;
};

struct clock_pair clock_read_pair(void);

/* CLUSTERTRACE_HOST, or else the kernel's host name. */
void clock_host_name(char name[HOST_NAME_BYTES]);

/* Identifies the raw clock. Two processes get the same value if they share a host name, a boot and
 * a time namespace, and so can compare their timestamps directly. */
uint64_t clock_identity(void);

/* The time `duration_ns` from now on CLOCK_MONOTONIC, for pthread_cond_clockwait(). */
struct timespec clock_deadline(int64_t duration_ns);

/* Whether a CPU-time clock has advanced since *last_ns, which it then updates. */
bool clock_has_advanced(clockid_t clock, int64_t *last_ns);

/* Sleeps for the whole time, even if signals arrive. */
void clock_sleep_ns(int64_t duration_ns);

#endif
