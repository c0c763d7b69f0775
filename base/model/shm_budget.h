/* How much shared memory tracing may take on this node, and how much it has taken. The rings and
 * the kept detail of all jobs share one budget: a quarter of what everything else leaves free.
 *
 * Nothing here allocates or takes a lock, so the probe may call it from a signal handler. */
#ifndef BASE_MODEL_SHM_BUDGET_H
#define BASE_MODEL_SHM_BUDGET_H

#include <stdbool.h>
#include <stdint.h>

#define SHM_BUDGET_DIVISOR 4

/* Each job's directory has a name that begins so. */
#define SHM_DIRECTORY_PREFIX "clustertrace-"

/* The limit of a directory that is on a disk, or in a tmpfs without a size. */
#define SHM_NO_LIMIT (INT64_C(1) << 60)

struct shm_budget {
    int64_t limit_bytes;
    int64_t used_bytes;
};

/* The budget now, if so many bytes of the file system are not ours. With 0, the room that it shows
 * is there, and there may be more. One system call. `directory` is a job's; returns false if that
 * cannot be reached. */
bool shm_budget_read(const char *directory, int64_t foreign_bytes, struct shm_budget *out);

/* What is not ours, or -1. It adds up the files of all jobs that the caller can read: those beside
 * `directory`, or with `under_daemon` those of the same daemon. */
int64_t shm_budget_foreign_bytes(const char *directory, bool under_daemon);

/* By how much a ring of this size may grow; negative if it is too large already. An eighth of the
 * budget is held back for new processes' headers, and for rings that grow at the same moment. A
 * ring also leaves as much free as it has itself, so that the first to fill cannot take all. */
static inline int64_t shm_budget_room_for_ring(struct shm_budget budget, int64_t ring_bytes)
{
    return budget.limit_bytes - budget.limit_bytes / 8 - budget.used_bytes - ring_bytes;
}

#endif
