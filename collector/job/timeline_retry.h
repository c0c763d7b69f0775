/* When to try again a timeline that failed for want of room. Each try may fill the disk once more,
 * so it waits until there is clearly more room. A quota does not show in the free space, so it also
 * tries after pauses that grow. */
#ifndef COLLECTOR_JOB_TIMELINE_RETRY_H
#define COLLECTOR_JOB_TIMELINE_RETRY_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>

/* All zeroes has not failed, and is due. */
struct timeline_retry {
    int64_t began_ns, checked_ns;
    int64_t pause_ns, due_ns;
    int64_t free_bytes; /* after the last failure */
};

static inline bool timeline_retry_can_help(int rc)
{
    return rc == -ENOSPC || rc == -EDQUOT;
}

/* Around a try. `path` is anything on the timeline's disk. */
void timeline_retry_begin(struct timeline_retry *retry);
void timeline_retry_note_failure(struct timeline_retry *retry, const char *path);

bool timeline_retry_is_due(struct timeline_retry *retry, const char *path);

#endif
