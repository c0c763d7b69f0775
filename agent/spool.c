#include "agent/spool.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "store/segment.h"

#define FILE_BYTES (16 << 20)
#define MAX_MEMORY_BYTES (32 << 20)

struct entry {
    struct segment_place place;
    size_t size_bytes;
    void *memory; /* instead of a place */
};

struct spool {
    pthread_mutex_t lock;
    struct path directory;
    struct segment_writer *writer; /* NULL if the directory could not be made */
    ARRAY(struct entry) entries;
    uint64_t released; /* entries[0] is the batch after this one */
    uint32_t oldest_file;
    size_t memory_bytes;
};

static struct segment_writer *start_directory(const char *directory)
{
    struct segment_writer *writer = NULL;
    struct error ignored;

    if (mkdir(directory, 0700) == 0)
        segment_writer_open(directory, FILE_BYTES, false, &writer, &ignored);
    return writer;
}

struct spool *spool_create(const char *name)
{
    struct spool *spool = calloc(1, sizeof(*spool));

    if (!spool)
        return NULL;
    pthread_mutex_init(&spool->lock, NULL);
    spool->directory = path_absolute(path_format("%s/%s", path_temporary_directory(), name).text);
    spool->writer = start_directory(spool->directory.text);
    spool->oldest_file = 1;
    return spool;
}

void spool_destroy(struct spool *spool)
{
    if (!spool)
        return;
    if (spool->writer && !spool->entries.count)
        file_remove_directory(spool->directory.text);
    segment_writer_close(spool->writer);
    for (size_t i = 0; i < spool->entries.count; i++)
        free(spool->entries.items[i].memory);
    free(spool->entries.items);
    pthread_mutex_destroy(&spool->lock);
    free(spool);
}

int spool_append(struct spool *spool, const struct buffer *batch, struct error *err)
{
    struct entry entry = {.size_bytes = batch->size};

    if (!spool->writer || segment_writer_append(spool->writer, batch, &entry.place, err) < 0) {
        if (!(entry.memory = malloc(batch->size)))
            return error_no_memory(err);
        memcpy(entry.memory, batch->data, batch->size);
    }
    pthread_mutex_lock(&spool->lock);
    bool added = ARRAY_PUSH(spool->entries, entry);
    if (added && entry.memory)
        spool->memory_bytes += entry.size_bytes;
    pthread_mutex_unlock(&spool->lock);
    if (added)
        return 0;
    free(entry.memory);
    return error_no_memory(err);
}

bool spool_has_room(struct spool *spool)
{
    pthread_mutex_lock(&spool->lock);
    bool room = spool->memory_bytes < MAX_MEMORY_BYTES;
    pthread_mutex_unlock(&spool->lock);
    return room;
}

static int load(const struct spool *spool, const struct entry *entry, struct buffer *batch,
                struct error *err)
{
    batch->size = 0;
    if (!buffer_reserve(batch, entry->size_bytes))
        return error_no_memory(err);
    if (entry->memory) {
        buffer_add(batch, entry->memory, entry->size_bytes);
        return 1;
    }

    struct path path = segment_path(spool->directory.text, entry->place.file);
    int fd = open(path.text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_system(err, "cannot read %s", path.text);
    ssize_t size = file_read_at(fd, batch->data, entry->size_bytes, entry->place.offset);
    close(fd);
    if (size != (ssize_t)entry->size_bytes)
        return error_set(err, -EIO, "cannot read %s: it has been cut short", path.text);
    batch->size = entry->size_bytes;
    return 1;
}

int spool_read(struct spool *spool, uint64_t *number, struct buffer *batch, struct error *err)
{
    int rc = 0;

    pthread_mutex_lock(&spool->lock);
    *number = MAX(*number, spool->released + 1);
    if (*number - spool->released <= spool->entries.count)
        rc = load(spool, &spool->entries.items[*number - spool->released - 1], batch, err);
    pthread_mutex_unlock(&spool->lock);
    return rc;
}

void spool_release(struct spool *spool, uint64_t number)
{
    pthread_mutex_lock(&spool->lock);
    size_t count =
        number > spool->released ? MIN(number - spool->released, spool->entries.count) : 0;

    for (size_t i = 0; i < count; i++) {
        struct entry *entry = &spool->entries.items[i];

        if (entry->memory)
            spool->memory_bytes -= entry->size_bytes;
        free(entry->memory);
        for (; spool->oldest_file < entry->place.file; spool->oldest_file++)
            unlink(segment_path(spool->directory.text, spool->oldest_file).text);
    }
    spool->released += count;
    spool->entries.count -= count;
    if (count)
        memmove(spool->entries.items, spool->entries.items + count,
                spool->entries.count * sizeof(struct entry));
    pthread_mutex_unlock(&spool->lock);
}

bool spool_is_empty(struct spool *spool)
{
    pthread_mutex_lock(&spool->lock);
    bool empty = !spool->entries.count;
    pthread_mutex_unlock(&spool->lock);
    return empty;
}

struct path spool_keep(struct spool *spool, const char *parent)
{
    struct path kept = path_format("%s/%s", parent, path_last_part(spool->directory.text));
    struct segment_writer *writer = start_directory(kept.text);
    struct buffer batch = {0};
    struct error ignored;
    bool copied = writer;

    for (size_t i = 0; i < spool->entries.count && copied; i++)
        copied = load(spool, &spool->entries.items[i], &batch, &ignored) > 0 &&
                 segment_writer_append(writer, &batch, NULL, &ignored) == 0;
    segment_writer_close(writer);
    buffer_free(&batch);
    if (copied) {
        spool_release(spool, UINT64_MAX);
        return kept;
    }
    if (writer)
        file_remove_directory(kept.text);
    return spool->directory;
}
