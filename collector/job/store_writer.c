#include "collector/job/store_writer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "store/trim/size_cap.h"

/* A trim works on whole segments and spares the last, so each is a small part of the room. */
#define SEGMENTS 16
#define MIN_SEGMENT_BYTES (INT64_C(64) << 10)
#define MAX_SEGMENT_BYTES (INT64_C(64) << 20)

/* A group is committed at the first size if the disk is idle, and waits for it at the second. */
#define GROUP_BYTES (1 << 20)
#define MAX_GROUP_BYTES (8 << 20)
#define RETRY_NS (500 * NS_PER_MS)

int64_t store_writer_measure(const char *directory)
{
    uint32_t *files = NULL;
    size_t count = 0;
    int64_t size_bytes = 0;
    struct error ignored;
    struct stat status;

    segment_list(directory, &files, &count, &ignored);
    for (size_t i = 0; i < count; i++)
        size_bytes += stat(segment_path(directory, files[i]).text, &status) ? 0 : status.st_size;
    free(files);
    return size_bytes;
}

/* After a failed synchronisation the kernel may keep pages that the disk lacks, and call them
 * clean, so they are dropped. */
static int sync_found(struct store_writer *keeper, uint32_t file, struct error *err)
{
    struct path found = segment_path(keeper->directory.text, file);
    const char *path = found.text;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int rc = fd < 0 || fdatasync(fd) < 0 ? error_system(err, "cannot secure %s", path) : 0;

    if (fd >= 0) {
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        keeper->end = keeper->synced = (struct segment_place){file, lseek(fd, 0, SEEK_END)};
        close(fd);
    }
    file_sync_parent(path);
    return rc;
}

/* What the disk holds when nothing else is on it. */
static int64_t disk_bytes(const struct store_writer *keeper)
{
    struct statvfs disk;

    if (statvfs(keeper->directory.text, &disk) < 0 || !disk.f_blocks)
        return INT64_MAX;
    return (int64_t)((disk.f_blocks - disk.f_bfree + disk.f_bavail) * disk.f_frsize);
}

/* The free space says nothing here, since the disk may be full only for a moment. */
static int64_t choose_segment_bytes(const struct store_writer *keeper)
{
    int64_t room_bytes = disk_bytes(keeper);

    if (keeper->cap_bytes)
        room_bytes = MIN(room_bytes, keeper->cap_bytes);
    return CLAMP(room_bytes / SEGMENTS, MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES);
}

static int open_writer(struct store_writer *keeper, struct error *err)
{
    segment_writer_close(keeper->commit.writer);
    keeper->commit.writer = NULL;
    keeper->starts_file = true;
    return segment_writer_open(keeper->directory.text, keeper->segment_bytes, true,
                               &keeper->commit.writer, err);
}

int store_writer_open(struct store_writer *keeper, const char *directory, int64_t cap_bytes,
                      struct error *err)
{
    uint32_t *files = NULL;
    size_t count = 0;
    int rc = segment_list(directory, &files, &count, err);

    keeper->is_open = true;
    keeper->directory = path_absolute(directory);
    keeper->cap_bytes = cap_bytes;
    keeper->reserve_fd = -1;
    keeper->size_bytes = store_writer_measure(directory);
    keeper->segment_bytes = choose_segment_bytes(keeper);
    /* Each of the others was secured before the next was begun. */
    if (count)
        rc = sync_found(keeper, files[count - 1], err);
    free(files);
    if (rc == 0 && !(keeper->committer = commit_thread_create()))
        rc = error_set(err, -EAGAIN, "cannot start a thread for %s", directory);
    return rc < 0 ? rc : open_writer(keeper, err);
}

static void release_reserve(struct store_writer *keeper)
{
    if (keeper->reserve_fd >= 0)
        close(keeper->reserve_fd);
    keeper->reserve_fd = -1;
}

void store_writer_close(struct store_writer *keeper)
{
    if (!keeper->is_open)
        return;
    store_writer_finish_commit(keeper);
    commit_thread_destroy(keeper->committer);
    keeper->committer = NULL;
    buffer_free(&keeper->gathered);
    buffer_free(&keeper->commit.frames);
    background_thread_wait(&keeper->trim);
    release_reserve(keeper);
    segment_writer_close(keeper->commit.writer);
    keeper->commit.writer = NULL;
    /* The last events may have come faster than they were thinned. */
    if (keeper->cap_bytes && store_writer_measure(keeper->directory.text) > keeper->cap_bytes &&
        store_trim(keeper->directory.text, keeper->cap_bytes, &keeper->problem) < 0)
        log_warning("cannot trim the store: %s", keeper->problem.message);
    keeper->size_bytes = store_writer_measure(keeper->directory.text);
    keeper->is_open = false;
}

/* Only allocating tells whether there is room: a quota does not show in the free space. */
static bool take_reserve(struct store_writer *keeper, int64_t size_bytes, int64_t extra_bytes)
{
    keeper->reserve_fd = file_open_unnamed(keeper->directory.text);
    if (keeper->reserve_fd >= 0 &&
        posix_fallocate(keeper->reserve_fd, 0, size_bytes + extra_bytes) == 0 &&
        fdatasync(keeper->reserve_fd) == 0 && ftruncate(keeper->reserve_fd, size_bytes) == 0)
        return true;
    release_reserve(keeper);
    return false;
}

/* Whether the store has outgrown its disk, so that waiting for others to make room cannot help. */
static bool fills_disk_alone(const struct store_writer *keeper, int64_t more_bytes)
{
    int64_t reserve_bytes = keeper->reserve_fd >= 0 ? keeper->segment_bytes : 0;
    int64_t whole_bytes = disk_bytes(keeper);

    return keeper->size_bytes + reserve_bytes + more_bytes > whole_bytes - whole_bytes / 8;
}

static void block(struct store_writer *keeper, int rc, size_t wanted_bytes)
{
    bool must_shrink =
        (rc == -ENOSPC || rc == -EDQUOT) && fills_disk_alone(keeper, (int64_t)wanted_bytes);

    keeper->is_blocked = true;
    keeper->wanted_bytes = (int64_t)wanted_bytes + MIN_SEGMENT_BYTES;
    keeper->retry_ns = clock_now_ns() + RETRY_NS;
    release_reserve(keeper);
    if (must_shrink && !keeper->trim.is_running && keeper->end.file > MAX(keeper->trimmed_at, 1))
        keeper->trim_to_bytes =
            MAX(keeper->size_bytes - keeper->size_bytes / 4 - keeper->wanted_bytes, 1);
}

bool store_writer_append(struct store_writer *keeper, const struct buffer *batch)
{
    if (keeper->is_blocked)
        return false;
    keeper->gathered.failed = false;
    segment_add_frame(&keeper->gathered, batch);
    if (keeper->gathered.failed)
        (void)error_no_memory(&keeper->problem);
    return !keeper->gathered.failed;
}

/* Where in its segment the group begins that follows one ending at `offset`. */
static int64_t next_offset(const struct store_writer *keeper, int64_t offset)
{
    return offset && offset < keeper->segment_bytes ? offset : SEGMENT_HEAD_BYTES;
}

bool store_writer_ends_segment(const struct store_writer *keeper)
{
    int64_t offset = next_offset(keeper, keeper->starts_file ? 0 : keeper->end.offset);

    if (keeper->is_committing)
        offset = next_offset(keeper, offset + (int64_t)keeper->commit.frames.size);
    return offset + (int64_t)keeper->gathered.size >= keeper->segment_bytes;
}

bool store_writer_is_full(const struct store_writer *keeper)
{
    return keeper->gathered.size >= MAX_GROUP_BYTES || store_writer_ends_segment(keeper) ||
           (keeper->gathered.size >= GROUP_BYTES && !store_writer_is_busy(keeper));
}

void store_writer_commit(struct store_writer *keeper, bool syncs)
{
    struct buffer spare = keeper->commit.frames;

    keeper->commit.frames = keeper->gathered;
    keeper->commit.syncs = syncs;
    keeper->commit.end = keeper->end;
    keeper->gathered = spare;
    keeper->gathered.size = 0;
    keeper->is_committing = true;
    commit_thread_start(keeper->committer, &keeper->commit);
}

bool store_writer_is_busy(const struct store_writer *keeper)
{
    return keeper->is_committing && !commit_thread_is_done(keeper->committer);
}

static void advance(struct store_writer *keeper, struct segment_place end)
{
    bool is_new = end.file != keeper->end.file;
    int64_t added_bytes = end.offset - (is_new ? 0 : keeper->end.offset);

    keeper->size_bytes += added_bytes;
    keeper->appended_bytes += added_bytes;
    keeper->starts_file &= !is_new;
    keeper->end = end;
    if (is_new && end.file > 1 && keeper->reserve_fd < 0)
        take_reserve(keeper, keeper->segment_bytes, 0);
}

/* A second attempt would succeed without writing anything, so the doubtful part is cut off. */
static void drop_unsynced(struct store_writer *keeper)
{
    struct path path = segment_path(keeper->directory.text, keeper->end.file);

    if (keeper->synced.file != keeper->end.file)
        unlink(path.text);
    else if (keeper->synced.offset != keeper->end.offset &&
             truncate(path.text, keeper->synced.offset) < 0)
        log_warning("cannot cut the unsaved end off %s: %s", path.text, strerror(errno));
    keeper->end = keeper->synced;
    keeper->gathered.size = 0;
    keeper->size_bytes = store_writer_measure(keeper->directory.text);
}

bool store_writer_finish_commit(struct store_writer *keeper)
{
    const struct commit *commit = &keeper->commit;

    if (!keeper->is_committing)
        return true;
    commit_thread_wait(keeper->committer);
    keeper->is_committing = false;
    advance(keeper, commit->end);
    if (commit->rc == 0) {
        keeper->synced = commit->syncs ? keeper->end : keeper->synced;
        return true;
    }
    keeper->problem = commit->err;
    block(keeper, commit->rc, commit->frames.size);
    drop_unsynced(keeper);
    return false;
}

static int trim(void *context, struct error *err)
{
    const struct store_writer *keeper = context;
    return store_trim(keeper->directory.text, keeper->trim_to_bytes, err);
}

static void finish_trim(struct store_writer *keeper)
{
    keeper->size_bytes = store_writer_measure(keeper->directory.text);
    keeper->trim_to_bytes = keeper->retry_ns = 0;
    if (keeper->trim.rc < 0 && !keeper->is_blocked)
        log_warning("cannot trim the store: %s", keeper->trim.err.message);
    if (keeper->trim.rc > 0 && !keeper->is_blocked && !keeper->said_over_cap) {
        keeper->said_over_cap = true;
        log_warning("the summaries of steps fill %s; they are all kept, so it grows past "
                    "--store-size by a few bytes for each further step of each rank",
                    path_shortened(keeper->directory.text));
    }
}

/* If there is room only for the batches, they come before the reserve. */
static bool has_room(struct store_writer *keeper)
{
    if (take_reserve(keeper, keeper->segment_bytes, keeper->wanted_bytes))
        return true;
    bool fits = take_reserve(keeper, 0, keeper->wanted_bytes);

    release_reserve(keeper);
    return fits;
}

static void try_again(struct store_writer *keeper)
{
    struct error ignored;

    keeper->retry_ns = clock_now_ns() + RETRY_NS;
    keeper->is_blocked = open_writer(keeper, &ignored) < 0 || !has_room(keeper);
}

void store_writer_tend(struct store_writer *keeper)
{
    /* The open segment is still to grow, and so is the next while the trim runs. */
    int64_t limit_bytes = keeper->cap_bytes - 2 * keeper->segment_bytes;

    if (background_thread_poll(&keeper->trim))
        finish_trim(keeper);
    if (keeper->trim.is_running)
        return;
    if (!keeper->trim_to_bytes && keeper->cap_bytes && keeper->size_bytes > limit_bytes &&
        keeper->end.file > keeper->trimmed_at)
        keeper->trim_to_bytes = limit_bytes;
    if (keeper->trim_to_bytes) {
        keeper->trimmed_at = keeper->end.file;
        background_thread_start(&keeper->trim, trim, keeper);
    } else if (keeper->is_blocked && clock_now_ns() > keeper->retry_ns) {
        try_again(keeper);
    }
}
