#include "collector/job/timeline_retry.h"

#include <sys/statvfs.h>

#include "base/array.h"
#include "base/clock.h"

#define CHECK_EVERY_NS (250 * NS_PER_MS)
#define FIRST_PAUSE_NS NS_PER_S
#define LONGEST_PAUSE_NS (300 * NS_PER_S)

/* Tries without more room take at most one part in so many of the time. */
#define TRY_SHARE 10

#define LEAST_GAIN_BYTES (1 << 20)

static int64_t free_bytes(const char *path)
{
    struct statvfs disk;
    return statvfs(path, &disk) == 0 ? (int64_t)(disk.f_bavail * disk.f_frsize) : 0;
}

void timeline_retry_begin(struct timeline_retry *retry)
{
    retry->began_ns = clock_now_ns();
}

void timeline_retry_note_failure(struct timeline_retry *retry, const char *path)
{
    int64_t now_ns = clock_now_ns();

    retry->pause_ns = CLAMP(2 * retry->pause_ns, FIRST_PAUSE_NS, LONGEST_PAUSE_NS);
    retry->due_ns = now_ns + MAX(retry->pause_ns, TRY_SHARE * (now_ns - retry->began_ns));
    retry->free_bytes = free_bytes(path);
}

bool timeline_retry_is_due(struct timeline_retry *retry, const char *path)
{
    int64_t now_ns = clock_now_ns();

    if (now_ns >= retry->due_ns)
        return true;
    if (now_ns - retry->checked_ns < CHECK_EVERY_NS)
        return false;
    retry->checked_ns = now_ns;
    return free_bytes(path) - retry->free_bytes >= MAX(retry->free_bytes / 2, LEAST_GAIN_BYTES);
}
