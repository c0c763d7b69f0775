#include "agent/ipc/launch_file.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/process/descriptor.h"

#define KEPT_BYTES offsetof(struct launch_report, is_daemon)

struct path launch_file_path(const char *directory, uint64_t launch)
{
    return path_format("%s/%016llx" LAUNCH_FILE_SUFFIX, directory, (unsigned long long)launch);
}

int launch_file_create(const char *directory, uint64_t launch)
{
    int fd = open(launch_file_path(directory, launch).text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    if (fd >= 0)
        flock(fd, LOCK_EX);
    return fd;
}

void launch_file_write(int fd, const struct launch_report *report)
{
    if (fd >= 0 && lseek(fd, 0, SEEK_SET) == 0)
        file_write_all(fd, report, KEPT_BYTES);
}

bool launch_file_read(const char *path, struct launch_report *report)
{
    /* Check the lock first, so that the read below sees all that a dead gpuagent wrote. */
    bool lives = file_is_locked(path);
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    memset(report, 0, sizeof(*report));
    bool whole = fd >= 0 && file_read_at(fd, report, KEPT_BYTES, 0) == KEPT_BYTES;

    descriptor_close(&fd);
    if (!lives && !report->ended) {
        report->ended = true;
        report->wait_status = SIGKILL;
    }
    return whole && (unsigned)report->place.rank < JOB_MAX_RANKS &&
           (unsigned)report->place.size <= JOB_MAX_RANKS;
}
