#include "store/segment.h"

#include <dirent.h>
#include <endian.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/hash.h"
#include "proto/message.h"

#define FILE_MAGIC "CLTSTORE"
#define FRAME_MAGIC \
    "\xc7"          \
    "FRM"

/* Writes this large mean data that comes too fast for the page cache to help, and filling the cache
 * is slow. */
#define WRITE_OUT_BYTES (256 << 10)

struct file_head {
    char magic[8];
    uint32_t version;
    uint32_t complement; /* distinguishes a newer version from a damaged one */
};

_Static_assert(sizeof(struct file_head) == SEGMENT_HEAD_BYTES, "it is stored as it lies");

struct frame_head {
    char magic[4];
    uint32_t size_bytes;
    uint64_t checksum;
};

struct segment_writer {
    struct path directory;
    int64_t file_bytes;
    bool durable;
    int fd;
    struct segment_place end;
};

struct path segment_path(const char *directory, uint32_t file)
{
    return path_format("%s/%08u.seg", directory, file);
}

int64_t segment_number(const char *name)
{
    if (strspn(name, "0123456789") != 8 || strcmp(name + 8, ".seg") != 0)
        return -1;
    return strtoll(name, NULL, 10);
}

static int compare_numbers(const void *a, const void *b)
{
    return COMPARE(*(const uint32_t *)a, *(const uint32_t *)b);
}

int segment_list(const char *directory, uint32_t **files, size_t *count, struct error *err)
{
    ARRAY(uint32_t) found = {0};
    DIR *listing = opendir(directory);
    bool whole = true;

    if (!listing)
        return error_system(err, "cannot read %s", directory);
    for (const struct dirent *entry; (entry = readdir(listing));) {
        int64_t number = segment_number(entry->d_name);

        if (number >= 0)
            whole &= ARRAY_PUSH(found, (uint32_t)number);
    }
    closedir(listing);
    if (!whole) {
        free(found.items);
        return error_no_memory(err);
    }
    ARRAY_SORT(found, compare_numbers);
    *files = found.items;
    *count = found.count;
    return 0;
}

bool segment_detect(const void *head, size_t size_bytes)
{
    size_t alike = 0;

    for (size_t i = 0; i < MIN(size_bytes, strlen(FILE_MAGIC)); i++)
        alike += ((const char *)head)[i] == FILE_MAGIC[i];
    return alike + 1 >= strlen(FILE_MAGIC);
}

int segment_writer_open(const char *directory, int64_t file_bytes, bool durable,
                        struct segment_writer **out, struct error *err)
{
    uint32_t *files = NULL;
    size_t count = 0;
    int rc = segment_list(directory, &files, &count, err);

    if (rc < 0)
        return rc;
    *out = malloc(sizeof(**out));
    if (*out)
        **out = (struct segment_writer){
            .directory = path_absolute(directory),
            .file_bytes = file_bytes,
            .durable = durable,
            .fd = -1,
            .end.file = count ? files[count - 1] : 0,
        };
    free(files);
    return *out ? 0 : error_no_memory(err);
}

void segment_writer_close(struct segment_writer *writer)
{
    if (writer && writer->fd >= 0)
        close(writer->fd);
    free(writer);
}

void segment_writer_skip_past(struct segment_writer *writer, uint32_t file)
{
    writer->end = (struct segment_place){MAX(writer->end.file, file), writer->file_bytes};
}

int segment_writer_sync(struct segment_writer *writer, struct error *err)
{
    if (writer->fd >= 0 && fdatasync(writer->fd) < 0)
        return error_system(err, "cannot write to %s", writer->directory.text);
    return 0;
}

static struct file_head current_head(void)
{
    return (struct file_head){FILE_MAGIC, htole32(SEGMENT_VERSION), ~htole32(SEGMENT_VERSION)};
}

void segment_add_head(struct buffer *out)
{
    struct file_head head = current_head();

    buffer_add(out, &head, sizeof(head));
}

static int start_file(struct segment_writer *writer, struct error *err)
{
    struct file_head head = current_head();
    struct path path = segment_path(writer->directory.text, writer->end.file + 1);
    int rc = writer->durable ? segment_writer_sync(writer, err) : 0;

    if (rc < 0)
        return rc;
    int fd = open(path.text, O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(err, "cannot create %s", path.text);
    /* If the file system has no locks, a reader may report a half-written frame as damage. */
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK});
    if (file_write_all(fd, &head, sizeof(head)) < 0) {
        rc = error_system(err, "cannot write %s", path.text);
        close(fd);
        unlink(path.text);
        return rc;
    }
    if (writer->durable)
        file_sync_parent(path.text);
    if (writer->fd >= 0)
        close(writer->fd);
    writer->fd = fd;
    writer->end = (struct segment_place){writer->end.file + 1, sizeof(head)};
    return 0;
}

static struct frame_head head_of(const struct buffer *batch)
{
    return (struct frame_head){FRAME_MAGIC, htole32((uint32_t)batch->size),
                               htole64(hash_bytes(batch->data, batch->size))};
}

static int append(struct segment_writer *writer, const void *head, size_t head_bytes,
                  const struct buffer *rest, struct error *err)
{
    int rc =
        writer->fd < 0 || writer->end.offset >= writer->file_bytes ? start_file(writer, err) : 0;

    if (rc < 0)
        return rc;
    if (file_write_all(writer->fd, head, head_bytes) < 0 ||
        file_write_all(writer->fd, rest->data, rest->size) < 0) {
        rc = error_system(err, "cannot write to %s", writer->directory.text);
        /* If the partial frame cannot be removed, the next one goes into a new file. */
        if (ftruncate(writer->fd, writer->end.offset) < 0)
            writer->end.offset = writer->file_bytes;
        return rc;
    }
    writer->end.offset += (int64_t)(head_bytes + rest->size);
    return 0;
}

int segment_writer_append(struct segment_writer *writer, const struct buffer *batch,
                          struct segment_place *place, struct error *err)
{
    struct frame_head head = head_of(batch);
    int rc = append(writer, &head, sizeof(head), batch, err);

    if (rc == 0 && place)
        *place =
            (struct segment_place){writer->end.file, writer->end.offset - (int64_t)batch->size};
    return rc;
}

void segment_add_frame(struct buffer *frames, const struct buffer *batch)
{
    struct frame_head head = head_of(batch);

    if (!buffer_reserve(frames, sizeof(head) + batch->size))
        return;
    buffer_add(frames, &head, sizeof(head));
    buffer_add(frames, batch->data, batch->size);
}

int segment_writer_append_frames(struct segment_writer *writer, const struct buffer *frames,
                                 struct segment_place *end, struct error *err)
{
    int rc = append(writer, "", 0, frames, err);

    if (rc < 0)
        return rc;
    *end = writer->end;
    /* This starts writeback without waiting for it, and drops the pages that are already on
     * disk. */
    if (frames->size >= WRITE_OUT_BYTES)
        posix_fadvise(writer->fd, 0, end->offset, POSIX_FADV_DONTNEED);
    return 0;
}

int segment_reader_open(struct segment_reader *reader, const char *path, struct error *err)
{
    struct file_head head = {0};
    struct stat status;

    *reader = (struct segment_reader){.fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (reader->fd < 0 || fstat(reader->fd, &status) < 0 ||
        file_read_at(reader->fd, &head, sizeof(head), 0) < 0)
        return error_system(err, "cannot read %s", path);
    reader->size_bytes = status.st_size;
    if (memcmp(head.magic, FILE_MAGIC, sizeof(head.magic)) != 0 || head.version != ~head.complement)
        return 0;
    if (le32toh(head.version) > SEGMENT_VERSION)
        return error_set(err, -ENOTSUP,
                         "%s has store format %u, and this clustertrace reads up to %d; upgrade it",
                         path, le32toh(head.version), SEGMENT_VERSION);
    reader->offset = sizeof(head);
    return 0;
}

void segment_reader_close(struct segment_reader *reader)
{
    if (reader->fd >= 0)
        close(reader->fd);
    buffer_free(&reader->batch);
}

/* Returns 1 if a valid frame starts at the reader's offset, 0 if not, or -errno. */
static int read_frame(struct segment_reader *reader)
{
    int64_t start = reader->offset + (int64_t)sizeof(struct frame_head);
    struct frame_head head = {0};
    ssize_t got = file_read_at(reader->fd, &head, sizeof(head), reader->offset);
    size_t size = le32toh(head.size_bytes);

    if (got < 0)
        return (int)got;
    if (memcmp(head.magic, FRAME_MAGIC, sizeof(head.magic)) != 0 || size > MESSAGE_MAX_BYTES ||
        start + (int64_t)size > reader->size_bytes)
        return 0;
    reader->batch.size = 0;
    if (!buffer_reserve(&reader->batch, size))
        return -ENOMEM;
    if ((got = file_read_at(reader->fd, reader->batch.data, size, start)) < 0)
        return (int)got;
    if (hash_bytes(reader->batch.data, (size_t)got) != le64toh(head.checksum))
        return 0;
    reader->batch.size = size;
    reader->offset = start + (int64_t)size;
    return 1;
}

static int skip_to_next_magic(struct segment_reader *reader)
{
    char block[16384];
    size_t magic_bytes = strlen(FRAME_MAGIC);
    ssize_t got = file_read_at(reader->fd, block, sizeof(block), reader->offset + 1);

    if (got < 0)
        return (int)got;
    const char *magic = memmem(block, (size_t)got, FRAME_MAGIC, magic_bytes);
    int64_t skipped = 1 + (magic ? magic - block : (int64_t)(sizeof(block) - magic_bytes));

    skipped = MIN(skipped, reader->size_bytes - reader->offset);
    if (!reader->damaged_bytes)
        reader->first_damage = reader->offset;
    reader->damaged_bytes += skipped;
    reader->offset += skipped;
    return 0;
}

/* Whether the incomplete header or frame at `start` is not damage: a writer is still writing it, or
 * has completed it since the reader noted the file's size. */
static bool was_being_written(const struct segment_reader *reader, int64_t start)
{
    struct flock lock = {.l_type = F_RDLCK};
    /* Check the lock first, so that if there is no writer, the size read below is final. */
    bool has_writer = fcntl(reader->fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    struct frame_head head = {0};
    struct stat now;
    ssize_t got = file_read_at(reader->fd, &head, sizeof(head), start);
    const char *magic = start ? FRAME_MAGIC : FILE_MAGIC;
    int64_t end = start ? start + (int64_t)sizeof(head) + le32toh(head.size_bytes)
                        : (int64_t)sizeof(struct file_head);

    if (got < 0 || memcmp(&head, magic, MIN((size_t)got, strlen(magic))) != 0)
        return false;
    return end > reader->size_bytes &&
           (has_writer || (fstat(reader->fd, &now) == 0 && end <= now.st_size));
}

int segment_reader_next(struct segment_reader *reader)
{
    int64_t start = reader->offset, damaged_before = reader->damaged_bytes;
    int rc = 0;

    while (rc == 0 && reader->offset < reader->size_bytes) {
        rc = read_frame(reader);
        if (rc == 0)
            rc = skip_to_next_magic(reader);
    }
    /* An empty file has lost at least its header. */
    if (!reader->size_bytes && !start)
        reader->damaged_bytes = sizeof(struct file_head);
    if (rc == 0 && reader->damaged_bytes != damaged_before && was_being_written(reader, start))
        reader->damaged_bytes = damaged_before;
    return rc;
}
