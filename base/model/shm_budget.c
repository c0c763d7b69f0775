#include "base/model/shm_budget.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/array.h"
#include "base/text.h"

/* The unit of st_blocks. */
#define BLOCK_BYTES 512

bool shm_budget_read(const char *directory, int64_t foreign_bytes, struct shm_budget *out)
{
    struct statfs space;

    if (statfs(directory, &space) < 0)
        return false;
    if (space.f_type != TMPFS_MAGIC || !space.f_blocks) {
        *out = (struct shm_budget){.limit_bytes = SHM_NO_LIMIT};
        return true;
    }
    int64_t total_bytes = (int64_t)(space.f_blocks * space.f_bsize);
    int64_t used_bytes = (int64_t)((space.f_blocks - space.f_bfree) * space.f_bsize);

    out->limit_bytes = (total_bytes - foreign_bytes) / SHM_BUDGET_DIVISOR;
    out->used_bytes = MAX(used_bytes - foreign_bytes, 0);
    return true;
}

/* Sums the memory of the files that lie `depth` levels below the entries with this prefix. -1 if
 * the directory cannot be read. It uses getdents64, because opendir() allocates. */
static int64_t bytes_below(int at, const char *name, const char *prefix, int depth)
{
    _Alignas(struct dirent64) char entries[1024];
    int fd = openat(at, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int64_t bytes = 0;

    if (fd < 0)
        return -1;
    for (long size; (size = syscall(SYS_getdents64, fd, entries, sizeof(entries))) > 0;) {
        for (long next = 0; next < size;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + next);
            struct stat status;

            next += entry->d_reclen;
            if (entry->d_name[0] == '.' || !text_after(entry->d_name, prefix))
                continue;
            if (depth > 0) {
                int64_t inside = bytes_below(fd, entry->d_name, "", depth - 1);

                bytes += MAX(inside, 0);
            } else if (fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
                bytes += status.st_blocks * BLOCK_BYTES;
            }
        }
    }
    close(fd);
    return bytes;
}

int64_t shm_budget_foreign_bytes(const char *directory, bool under_daemon)
{
    struct shm_budget before, after;
    int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (fd < 0)
        return -1;
    bool is_known = shm_budget_read(directory, 0, &before);
    /* A daemon's layout is jobs/JOB/DIRECTORY. */
    int64_t ours = under_daemon ? bytes_below(fd, "../..", "", 2)
                                : bytes_below(fd, "..", SHM_DIRECTORY_PREFIX, 1);

    close(fd);
    if (!is_known || ours < 0 || !shm_budget_read(directory, 0, &after))
        return -1;
    /* Rings may come and go during the scan. The smaller figure errs in the job's favour. */
    return MAX(MIN(before.used_bytes, after.used_bytes) - ours, 0);
}
