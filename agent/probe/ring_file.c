#include "agent/probe/ring_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "agent/probe/capture.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/job.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"

static uint64_t number_from(const char *variable, int base, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text && *text ? strtoull(text, NULL, base) : otherwise;
}

static uint64_t budget_bytes(int fd)
{
    uint64_t bytes = number_from(RING_BYTES_VARIABLE, 10, RING_DEFAULT_BYTES);
    struct statvfs space;
    struct rlimit limit;

    if (fstatvfs(fd, &space) == 0 && space.f_blocks)
        bytes = MIN(bytes, (uint64_t)space.f_bavail * space.f_frsize / RING_SHARE_OF_FREE_SPACE);
    bytes = CLAMP(bytes, (uint64_t)RING_MIN_BYTES, (uint64_t)RING_MAX_BYTES);
    /* Growing a file past the limit would kill the job with SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0)
        bytes = MIN(bytes, limit.rlim_cur);
    return bytes;
}

/* Touching a page that a full tmpfs cannot supply raises SIGBUS, so all are reserved now. */
static bool reserve(int fd, uint32_t *chunk_count, uint32_t *names_bytes)
{
    uint64_t budget = budget_bytes(fd);

    for (uint64_t bytes = budget; bytes >= RING_MIN_BYTES; bytes /= 2) {
        *names_bytes = (uint32_t)(bytes / 16) & ~63u;
        *chunk_count = (uint32_t)((bytes - RING_HEADER_BYTES - *names_bytes) /
                                  (RING_CHUNK_BYTES + sizeof(struct ring_chunk)));
        int rc;
        do
            rc = posix_fallocate(fd, 0, (off_t)ring_file_bytes(*chunk_count, *names_bytes));
        while (rc == EINTR);
        if (rc == 0)
            return true;
    }
    *chunk_count = *names_bytes = 0;
    errno = budget < RING_HEADER_BYTES ? EFBIG : posix_fallocate(fd, 0, RING_HEADER_BYTES);
    return errno == 0;
}

static struct ring_header *map_and_fill(int fd, uint64_t process)
{
    uint32_t chunk_count, names_bytes;

    if (flock(fd, LOCK_EX | LOCK_NB) < 0 || !reserve(fd, &chunk_count, &names_bytes))
        return NULL;
    size_t bytes = ring_file_bytes(chunk_count, names_bytes);
    struct ring_header *header = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (header == MAP_FAILED)
        return NULL;
    madvise(header, bytes, MADV_DONTFORK);

    struct job_place place = job_place();
    *header = (struct ring_header){
        .magic = RING_MAGIC,
        .version = RING_VERSION,
        .chunk_count = chunk_count,
        .names_bytes = names_bytes,
        .pid = getpid(),
        .process = process,
        .launch = number_from(RING_LAUNCH_VARIABLE, 16, 0),
        .attempt = place.attempt,
        .rank = place.rank,
        .size = place.size,
        .pid_namespace = process_pid_namespace(),
        .started_ns = clock_now_ns(),
        .parent = getppid(),
        .exit_status = -1,
    };
    text_copy(header->program, sizeof(header->program), program_invocation_short_name);
    job_name(header->job);
    capture_prepare_ring(header);
    return header;
}

struct ring_header *ring_file_create(void)
{
    const char *directory = getenv(RING_DIRECTORY_VARIABLE);
    int directory_fd = directory ? open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    /* Without the directory the trace is over, and this process has outlived it. */
    if (directory_fd < 0)
        return NULL;

    uint64_t process = hash_random();
    char draft[32], name[32];
    snprintf(draft, sizeof(draft), "%016llx.new", (unsigned long long)process);
    snprintf(name, sizeof(name), "%016llx" RING_SUFFIX, (unsigned long long)process);

    int fd = openat(directory_fd, draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct ring_header *header = fd < 0 ? NULL : map_and_fill(fd, process);
    if (header && renameat(directory_fd, draft, directory_fd, name) < 0) {
        munmap(header, ring_file_bytes(header->chunk_count, header->names_bytes));
        header = NULL;
    }
    if (!header) {
        log_warning("process %d is not traced: cannot create its ring in %s: %s", getpid(),
                    directory, strerror(errno));
        unlinkat(directory_fd, draft, 0);
    }
    /* The mapping keeps the lock, so the job cannot end its trace by closing descriptors. */
    if (fd >= 0)
        close(fd);
    close(directory_fd);
    return header;
}
