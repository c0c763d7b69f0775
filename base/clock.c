#include "base/clock.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"

struct clock_pair clock_read_pair(void)
{
    struct clock_pair best = {.error_ns = INT64_MAX};

    /* An interrupt can fall between the readings, so keep the tightest of a few tries. */
    for (int i = 0; i < 3; i++) {
        struct timespec wall;
        int64_t before_ns = clock_now_ns();

        clock_gettime(CLOCK_REALTIME, &wall);
        int64_t half_ns = (clock_now_ns() - before_ns + 1) / 2;
        if (half_ns < best.error_ns)
            best = (struct clock_pair){before_ns + half_ns, clock_timespec_ns(wall), half_ns};
    }
    return best;
}

void clock_host_name(char name[HOST_NAME_BYTES])
{
    const char *given = getenv("CLUSTERTRACE_HOST");

    if (given && *given)
        text_copy(name, HOST_NAME_BYTES, given);
    else if (gethostname(name, HOST_NAME_BYTES) < 0)
        text_copy(name, HOST_NAME_BYTES, "unknown");
}

uint64_t clock_identity(void)
{
    char host[HOST_NAME_BYTES], boot[64] = "", time_namespace[64] = "";

    clock_host_name(host);
    file_read_text("/proc/sys/kernel/random/boot_id", boot, sizeof(boot));
    if (readlink("/proc/self/ns/time", time_namespace, sizeof(time_namespace) - 1) < 0)
        time_namespace[0] = '\0';
    return hash_pair(hash_pair(hash_string(host), hash_string(boot)), hash_string(time_namespace));
}

bool clock_has_advanced(clockid_t clock, int64_t *last_ns)
{
    struct timespec now;

    if (clock_gettime(clock, &now) < 0 || clock_timespec_ns(now) == *last_ns)
        return false;
    *last_ns = clock_timespec_ns(now);
    return true;
}

void clock_sleep_ns(int64_t duration_ns)
{
    struct timespec left = {duration_ns / NS_PER_S, duration_ns % NS_PER_S};

    while (nanosleep(&left, &left) < 0 && errno == EINTR)
        continue;
}

struct timespec clock_deadline(int64_t duration_ns)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t ns = clock_timespec_ns(now) + duration_ns;

    return (struct timespec){ns / NS_PER_S, ns % NS_PER_S};
}
