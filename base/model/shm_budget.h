/* Computes how much shared memory tracing may use on this node, and how much it is using. The rings
 * and --keep-last buffers of all jobs share one budget: a quarter of what everything else leaves
 * free.
 *
 * Nothing here allocates or takes a lock, so the probe may call it from a signal handler. */
#ifndef BASE_MODEL_SHM_BUDGET_H
#define BASE_MODEL_SHM_BUDGET_H

#include <stdbool.h>
#include <stdint.h>

#define SHM_BUDGET_DIVISOR 4

/* The name of each job's directory begins with this. */
#define SHM_DIRECTORY_PREFIX "clustertrace-"

/* The limit for a directory on a disk, or in a tmpfs without a size limit. */
#define SHM_NO_LIMIT (INT64_C(1) << 60)

struct shm_budget {
    int64_t limit_bytes;
    int64_t used_bytes;
};

/* Reads the current budget, with one system call. `foreign_bytes` is how much of the file system
 * others use. Passing 0 is safe: it can only understate the room. `directory` is a job's directory;
 * returns false if that is inaccessible. */
bool shm_budget_read(const char *directory, int64_t foreign_bytes, struct shm_budget *out);

/* Measures how much of the file system others use, or returns -1. It subtracts the files of all
 * jobs that the caller can read: those next to `directory` or, with `under_daemon`, those of the
 * same daemon. */
int64_t shm_budget_foreign_bytes(const char *directory, bool under_daemon);

/* How much a ring of this size may grow; negative if it is already too large. An eighth of the
 * budget is reserved for the headers of new processes, and for rings that grow at the same moment.
 * A ring must also leave as much free as it uses itself, so that the first one to fill cannot take
 * everything. */
static inline int64_t shm_budget_room_for_ring(struct shm_budget budget, int64_t ring_bytes)
{
    return budget.limit_bytes - budget.limit_bytes / 8 - budget.used_bytes - ring_bytes;
}

#endif
