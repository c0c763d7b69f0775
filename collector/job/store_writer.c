#include "collector/job/store_writer.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/log.h"
#include "collector/output/output_files.h"
#include "store/trim/size_cap.h"

/* A trim works on whole segments and spares the last, so each is a small part of the cap or
 * disk. */
#define SEGMENTS 16
#define MIN_SEGMENT_BYTES (INT64_C(64) << 10)
#define MAX_SEGMENT_BYTES (INT64_C(64) << 20)

/* A group is committed at GROUP_BYTES if the disk is idle. At MAX_GROUP_BYTES we wait for the
 * disk. */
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

/* Syncs the last segment of an existing store, and drops its cached pages. After a failed sync, the
 * kernel may keep pages that the disk lacks and mark them clean. */
static int sync_last_segment(struct store_writer *writer, uint32_t file, struct error *err)
{
    struct path found = segment_path(writer->directory.text, file);
    const char *path = found.text;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int rc = fd < 0 || fdatasync(fd) < 0 ? error_system(err, "cannot sync %s", path) : 0;

    if (fd >= 0) {
        posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
        writer->end = writer->synced = (struct segment_place){file, lseek(fd, 0, SEEK_END)};
        close(fd);
    }
    file_sync_parent(path);
    return rc;
}

/* The disk's capacity, without the blocks that are reserved for root. */
static int64_t disk_bytes(const struct store_writer *writer)
{
    struct statvfs disk;

    if (statvfs(writer->directory.text, &disk) < 0 || !disk.f_blocks)
        return INT64_MAX;
    return (int64_t)((disk.f_blocks - disk.f_bfree + disk.f_bavail) * disk.f_frsize);
}

/* This goes by capacity, not by free space, since the disk may be full only for a moment. */
static int64_t choose_segment_bytes(const struct store_writer *writer)
{
    int64_t room_bytes = disk_bytes(writer);

    if (writer->cap_bytes)
        room_bytes = MIN(room_bytes, writer->cap_bytes);
    return CLAMP(room_bytes / SEGMENTS, MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES);
}

static int open_writer(struct store_writer *writer, struct error *err)
{
    segment_writer_close(writer->commit.writer);
    writer->commit.writer = NULL;
    writer->starts_file = true;
    return segment_writer_open(writer->directory.text, writer->segment_bytes, true,
                               &writer->commit.writer, err);
}

static void *commit_thread(void *context)
{
    struct store_writer *writer = context;
    struct store_commit *commit = &writer->commit;

    while (TEMP_FAILURE_RETRY(sem_wait(&writer->started)) == 0 && !commit->stops_thread) {
        commit->rc = 0;
        if (commit->frames.size)
            commit->rc = segment_writer_append_frames(commit->writer, &commit->frames, &commit->end,
                                                      &commit->err);
        if (commit->rc == 0 && commit->syncs)
            commit->rc = segment_writer_sync(commit->writer, &commit->err);
        sem_post(&writer->done);
    }
    return NULL;
}

int store_writer_open(struct store_writer *writer, const char *directory, int64_t cap_bytes,
                      struct error *err)
{
    uint32_t *files = NULL;
    size_t count = 0;
    int rc = segment_list(directory, &files, &count, err);

    writer->is_open = true;
    writer->directory = path_absolute(directory);
    writer->cap_bytes = cap_bytes;
    writer->reserve_fd = -1;
    writer->size_bytes = store_writer_measure(directory);
    writer->segment_bytes = choose_segment_bytes(writer);
    /* Each earlier segment was synced before the next was begun. */
    if (count)
        rc = sync_last_segment(writer, files[count - 1], err);
    free(files);
    if (rc < 0)
        return rc;
    writer->has_thread = sem_init(&writer->started, 0, 0) == 0 &&
                         sem_init(&writer->done, 0, 0) == 0 &&
                         pthread_create(&writer->thread, NULL, commit_thread, writer) == 0;
    if (!writer->has_thread)
        return error_set(err, -EAGAIN, "cannot start a thread for %s", directory);
    return open_writer(writer, err);
}

static void release_reserve(struct store_writer *writer)
{
    if (writer->reserve_fd >= 0)
        close(writer->reserve_fd);
    writer->reserve_fd = -1;
}

void store_writer_close(struct store_writer *writer)
{
    if (!writer->is_open)
        return;
    store_writer_finish_commit(writer);
    writer->commit.stops_thread = true;
    if (writer->has_thread && sem_post(&writer->started) == 0)
        pthread_join(writer->thread, NULL);
    buffer_free(&writer->gathered);
    buffer_free(&writer->commit.frames);
    background_thread_wait(&writer->trim);
    release_reserve(writer);
    segment_writer_close(writer->commit.writer);
    writer->commit.writer = NULL;
    /* The last events may have arrived faster than the store was trimmed. */
    if (writer->cap_bytes && store_writer_measure(writer->directory.text) > writer->cap_bytes &&
        size_cap_enforce(writer->directory.text, writer->cap_bytes, &writer->problem) < 0)
        log_warning("cannot trim the store: %s", writer->problem.message);
    writer->size_bytes = store_writer_measure(writer->directory.text);
    writer->is_open = false;
}

/* Allocates the reserve, if `extra_bytes` more fit as well. Only allocating shows whether there is
 * room, since a quota does not show in the free space. */
static bool take_reserve(struct store_writer *writer, int64_t size_bytes, int64_t extra_bytes)
{
    writer->reserve_fd = file_open_unnamed(writer->directory.text);
    if (writer->reserve_fd >= 0 &&
        posix_fallocate(writer->reserve_fd, 0, size_bytes + extra_bytes) == 0 &&
        fdatasync(writer->reserve_fd) == 0 && ftruncate(writer->reserve_fd, size_bytes) == 0)
        return true;
    release_reserve(writer);
    return false;
}

/* Whether the store has outgrown its disk, so that waiting for others to make room cannot help. */
static bool fills_disk_alone(const struct store_writer *writer, int64_t more_bytes)
{
    int64_t reserve_bytes = writer->reserve_fd >= 0 ? writer->segment_bytes : 0;
    int64_t whole_bytes = disk_bytes(writer);

    return writer->size_bytes + reserve_bytes + more_bytes > whole_bytes - whole_bytes / 8;
}

/* Blocks the writer after a failed commit, and schedules a trim if the store has outgrown its
 * disk. */
static void block(struct store_writer *writer, int rc, size_t wanted_bytes)
{
    bool must_shrink = outputs_is_disk_full(rc) && fills_disk_alone(writer, (int64_t)wanted_bytes);

    writer->is_blocked = true;
    writer->wanted_bytes = (int64_t)wanted_bytes + MIN_SEGMENT_BYTES;
    writer->retry_ns = clock_now_ns() + RETRY_NS;
    release_reserve(writer);
    if (must_shrink && !writer->trim.is_running && writer->end.file > MAX(writer->trimmed_at, 1))
        writer->trim_to_bytes =
            MAX(writer->size_bytes - writer->size_bytes / 4 - writer->wanted_bytes, 1);
}

bool store_writer_append(struct store_writer *writer, const struct buffer *batch)
{
    if (writer->is_blocked)
        return false;
    writer->gathered.failed = false;
    segment_add_frame(&writer->gathered, batch);
    if (writer->gathered.failed)
        (void)error_no_memory(&writer->problem);
    return !writer->gathered.failed;
}

/* The offset at which the next group starts, if the previous one ends at `offset`. */
static int64_t next_offset(const struct store_writer *writer, int64_t offset)
{
    return offset && offset < writer->segment_bytes ? offset : SEGMENT_HEAD_BYTES;
}

bool store_writer_ends_segment(const struct store_writer *writer)
{
    int64_t offset = next_offset(writer, writer->starts_file ? 0 : writer->end.offset);

    if (writer->is_committing)
        offset = next_offset(writer, offset + (int64_t)writer->commit.frames.size);
    return offset + (int64_t)writer->gathered.size >= writer->segment_bytes;
}

bool store_writer_is_full(struct store_writer *writer)
{
    return writer->gathered.size >= MAX_GROUP_BYTES || store_writer_ends_segment(writer) ||
           (writer->gathered.size >= GROUP_BYTES && !store_writer_is_busy(writer));
}

void store_writer_commit(struct store_writer *writer, bool syncs)
{
    struct buffer spare = writer->commit.frames;

    assert(!writer->is_committing);
    writer->commit.frames = writer->gathered;
    writer->commit.syncs = syncs;
    writer->commit.end = writer->end;
    writer->gathered = spare;
    writer->gathered.size = 0;
    writer->is_committing = true;
    sem_post(&writer->started);
}

bool store_writer_is_busy(struct store_writer *writer)
{
    int done = 0;

    return writer->is_committing && sem_getvalue(&writer->done, &done) == 0 && done < 1;
}

static void advance(struct store_writer *writer, struct segment_place end)
{
    bool is_new = end.file != writer->end.file;
    int64_t added_bytes = end.offset - (is_new ? 0 : writer->end.offset);

    writer->size_bytes += added_bytes;
    writer->appended_bytes += added_bytes;
    writer->starts_file &= !is_new;
    writer->end = end;
    if (is_new && end.file > 1 && writer->reserve_fd < 0)
        take_reserve(writer, writer->segment_bytes, 0);
}

/* Cuts off what was written since the last sync. Syncing again would succeed without writing
 * anything, so that data cannot be trusted. */
static void drop_unsynced(struct store_writer *writer)
{
    struct path path = segment_path(writer->directory.text, writer->end.file);

    if (writer->synced.file != writer->end.file)
        unlink(path.text);
    else if (writer->synced.offset != writer->end.offset &&
             truncate(path.text, writer->synced.offset) < 0)
        log_warning("cannot truncate the unsynced end of %s: %s", path.text, strerror(errno));
    writer->end = writer->synced;
    writer->gathered.size = 0;
    writer->size_bytes = store_writer_measure(writer->directory.text);
}

bool store_writer_finish_commit(struct store_writer *writer)
{
    const struct store_commit *commit = &writer->commit;

    if (!writer->is_committing)
        return true;
    TEMP_FAILURE_RETRY(sem_wait(&writer->done));
    writer->is_committing = false;
    advance(writer, commit->end);
    if (commit->rc == 0) {
        writer->synced = commit->syncs ? writer->end : writer->synced;
        return true;
    }
    writer->problem = commit->err;
    block(writer, commit->rc, commit->frames.size);
    drop_unsynced(writer);
    return false;
}

static int trim(void *context, struct error *err)
{
    const struct store_writer *writer = context;
    return size_cap_enforce(writer->directory.text, writer->trim_to_bytes, err);
}

static void finish_trim(struct store_writer *writer)
{
    writer->size_bytes = store_writer_measure(writer->directory.text);
    writer->trim_to_bytes = writer->retry_ns = 0;
    if (writer->trim.rc < 0 && !writer->is_blocked)
        log_warning("cannot trim the store: %s", writer->trim.err.message);
    if (writer->trim.rc > 0 && !writer->is_blocked && !writer->warned_over_cap) {
        writer->warned_over_cap = true;
        log_warning("step summaries alone fill %s; they are never dropped, so it grows past "
                    "--store-size by a few bytes for each further step of each rank",
                    path_shortened(writer->directory.text));
    }
}

/* Tests for room. If there is enough for the batches but not for the reserve, goes on without
 * that. */
static bool has_room(struct store_writer *writer)
{
    if (take_reserve(writer, writer->segment_bytes, writer->wanted_bytes))
        return true;
    bool fits = take_reserve(writer, 0, writer->wanted_bytes);

    release_reserve(writer);
    return fits;
}

static void try_again(struct store_writer *writer)
{
    struct error ignored;

    writer->retry_ns = clock_now_ns() + RETRY_NS;
    writer->is_blocked = open_writer(writer, &ignored) < 0 || !has_room(writer);
}

void store_writer_poll(struct store_writer *writer)
{
    /* Leave room for the open segment to fill, and for the next to fill while the trim runs. */
    int64_t limit_bytes = writer->cap_bytes - 2 * writer->segment_bytes;

    if (background_thread_poll(&writer->trim))
        finish_trim(writer);
    if (writer->trim.is_running)
        return;
    if (!writer->trim_to_bytes && writer->cap_bytes && writer->size_bytes > limit_bytes &&
        writer->end.file > writer->trimmed_at)
        writer->trim_to_bytes = limit_bytes;
    if (writer->trim_to_bytes) {
        writer->trimmed_at = writer->end.file;
        background_thread_start(&writer->trim, trim, writer);
    } else if (writer->is_blocked && clock_now_ns() > writer->retry_ns) {
        try_again(writer);
    }
}
