#include "agent/drain/spool.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/ipc/rendezvous.h"
#include "base/map.h"
#include "store/batch.h"
#include "store/trim/size_cap.h"

/* Files are small, since trimming one delays the draining of the rings. */
#define MAX_FILE_BYTES (4 << 20)
#define MAX_MEMORY_BYTES (32 << 20)

/* Twice what a spool of the default size needs. Any further files are opened by name for each
 * read. */
#define MAX_OPEN_FILES 512

struct spool_entry {
    uint64_t number;
    struct segment_place place;
    size_t size_bytes;
    void *memory; /* the batch itself, if it is in no file */
};

struct spool {
    pthread_mutex_t lock;
    struct path directory;
    struct segment_writer *writer; /* NULL if the directory could not be made */
    ARRAY(struct spool_entry) entries;
    uint64_t last;
    uint32_t oldest_file, thinned_file, summarised_file, newest_file;
    struct map open_files; /* descriptors, by the file's number */
    int64_t removed_ns;    /* since when batches have not reached a linked file; or 0 */
    int64_t bytes, memory_bytes, cap_bytes;
};

static struct segment_writer *open_writer(const char *directory, int64_t cap_bytes)
{
    struct segment_writer *writer = NULL;
    struct error ignored;

    segment_writer_open(directory, MIN(cap_bytes / 16, MAX_FILE_BYTES), false, &writer, &ignored);
    return writer;
}

static struct segment_writer *start_directory(const char *directory)
{
    return mkdir(directory, 0700) == 0 ? open_writer(directory, SPOOL_DEFAULT_BYTES) : NULL;
}

static int descriptor_of(const struct spool *spool, uint32_t file)
{
    const struct map_slot *slot = map_find(&spool->open_files, file);

    return slot ? (int)slot->number : -1;
}

static void close_file(struct spool *spool, uint32_t file)
{
    int fd = descriptor_of(spool, file);

    if (fd >= 0) {
        close(fd);
        map_delete(&spool->open_files, file);
    }
}

/* Takes over the descriptor, in place of any that the file had. */
static void keep_open(struct spool *spool, uint32_t file, int fd)
{
    close_file(spool, file);
    struct map_slot *slot =
        spool->open_files.count < MAX_OPEN_FILES ? map_insert(&spool->open_files, file) : NULL;

    spool->newest_file = MAX(spool->newest_file, file);
    if (slot)
        slot->number = (uint64_t)fd;
    else
        close(fd);
}

static bool has_name(const struct spool *spool, uint32_t file)
{
    return file_exists(segment_path(spool->directory.text, file).text);
}

/* Continues in a new file, with a number that no removed file had. */
static void reopen_writer(struct spool *spool)
{
    segment_writer_close(spool->writer);
    spool->writer = open_writer(spool->directory.text, spool->cap_bytes);
    if (spool->writer)
        segment_writer_skip_past(spool->writer, spool->newest_file);
}

/* Recreates the directory if it has been removed. Call it after each batch; `is_whole` says whether
 * that went into a file that still has its name. */
static void keep_directory(struct spool *spool, bool is_whole)
{
    int64_t now_ns = clock_now_ns();

    if (is_whole) {
        spool->removed_ns = 0;
    } else if (!spool->removed_ns) {
        spool->removed_ns = now_ns;
    } else if (now_ns - spool->removed_ns >= RENDEZVOUS_RESTORE_AFTER_NS) {
        spool->removed_ns = 0;
        mkdir(spool->directory.text, 0700);
        reopen_writer(spool);
    }
}

static struct spool *allocate(const char *directory)
{
    struct spool *spool = calloc(1, sizeof(*spool));

    if (spool) {
        pthread_mutex_init(&spool->lock, NULL);
        spool->directory = path_absolute(directory);
        spool->oldest_file = 1;
        spool->cap_bytes = SPOOL_DEFAULT_BYTES;
    }
    return spool;
}

struct spool *spool_create(const char *name)
{
    struct spool *spool = allocate(path_format("%s/%s", path_temporary_directory(), name).text);

    if (spool)
        spool->writer = start_directory(spool->directory.text);
    return spool;
}

static int compare_entries(const void *a, const void *b)
{
    return COMPARE(((const struct spool_entry *)a)->number,
                   ((const struct spool_entry *)b)->number);
}

static size_t count_up_to(const struct spool *spool, uint64_t number)
{
    return array_count_up_to(spool->entries.items, spool->entries.count, sizeof(struct spool_entry),
                             &(struct spool_entry){.number = number}, compare_entries);
}

static void append_found(struct spool *spool, struct spool_entry found)
{
    if (found.number > spool->last && ARRAY_PUSH(spool->entries, found)) {
        spool->last = found.number;
        spool->bytes += (int64_t)found.size_bytes;
    }
}

static void update_found(struct spool *spool, struct spool_entry found)
{
    size_t count = count_up_to(spool, found.number);
    struct spool_entry *entry = count ? &spool->entries.items[count - 1] : NULL;

    if (entry && entry->number == found.number && !entry->memory) {
        spool->bytes += (int64_t)found.size_bytes - (int64_t)entry->size_bytes;
        *entry = found;
    }
}

static void scan(struct spool *spool, uint32_t file,
                 void (*take)(struct spool *, struct spool_entry))
{
    struct segment_reader reader;
    struct error ignored;
    int rc = segment_reader_open(&reader, segment_path(spool->directory.text, file).text, &ignored);

    while (rc == 0 && segment_reader_next(&reader) > 0) {
        struct segment_place place = {file, reader.offset - (int64_t)reader.batch.size};
        Ct__Batch *batch = NULL;

        if (batch_unpack(&reader.batch, &batch, &ignored) == 0)
            take(spool, (struct spool_entry){batch->number, place, reader.batch.size, NULL});
        message_free(batch);
    }
    if (rc == 0) {
        keep_open(spool, file, reader.fd);
        reader.fd = -1;
    }
    segment_reader_close(&reader);
}

struct spool *spool_resume(const char *directory, uint64_t released, uint64_t last)
{
    struct spool *spool = allocate(directory);
    uint32_t *files = NULL;
    struct error ignored;
    size_t count = 0;

    if (!spool)
        return NULL;
    mkdir(directory, 0700);
    segment_list(directory, &files, &count, &ignored);
    spool->last = released;
    spool->oldest_file = count ? files[0] : 1;
    for (size_t i = 0; i < count; i++)
        scan(spool, files[i], append_found);
    free(files);
    spool->last = MAX(spool->last, last);
    reopen_writer(spool);
    return spool;
}

const char *spool_directory(const struct spool *spool)
{
    return spool->directory.text;
}

/* Needs no lock, since only the appending thread changes it. */
uint64_t spool_last(struct spool *spool)
{
    return spool->last;
}

void spool_limit(struct spool *spool, int64_t cap_bytes)
{
    if (cap_bytes == spool->cap_bytes)
        return;
    spool->cap_bytes = cap_bytes;
    reopen_writer(spool);
}

void spool_remove_if_empty(struct spool *spool)
{
    if (spool_is_empty(spool))
        size_cap_remove_store(spool->directory.text);
}

void spool_destroy(struct spool *spool)
{
    if (!spool)
        return;
    spool_remove_if_empty(spool);
    segment_writer_close(spool->writer);
    for (size_t i = 0; i < spool->entries.count; i++)
        free(spool->entries.items[i].memory);
    free(spool->entries.items);
    MAP_EACH (slot, &spool->open_files)
        close((int)slot->number);
    map_free(&spool->open_files);
    pthread_mutex_destroy(&spool->lock);
    free(spool);
}

static bool is_nearly_full(const struct spool *spool)
{
    return spool->bytes > spool->cap_bytes - spool->cap_bytes / 8;
}

/* Trims the files before `open_file` until the spool is well below its cap. Detail goes first, and
 * collectives only when none is left. A file that cannot be trimmed, as on a full disk, is
 * skipped. */
static void thin_before(struct spool *spool, uint32_t open_file)
{
    const char *directory = spool->directory.text;
    struct error ignored;

    spool->thinned_file = MAX(spool->thinned_file, spool->oldest_file - 1);
    spool->summarised_file = MAX(spool->summarised_file, spool->oldest_file - 1);
    while (is_nearly_full(spool) && spool->thinned_file + 1 < open_file) {
        size_cap_thin(directory, ++spool->thinned_file, CT__GAP_CAUSE__GAP_SPOOL_FULL, &ignored);
        scan(spool, spool->thinned_file, update_found);
    }
    while (is_nearly_full(spool) && spool->summarised_file < spool->thinned_file) {
        size_cap_thin_to_steps(directory, ++spool->summarised_file, CT__GAP_CAUSE__GAP_SPOOL_FULL,
                               &ignored);
        scan(spool, spool->summarised_file, update_found);
    }
}

/* Returns whether the batch can be read back from a file. */
static bool write_to_file(struct spool *spool, const struct buffer *batch,
                          struct segment_place *place)
{
    struct error ignored;

    if (!spool->writer || segment_writer_append(spool->writer, batch, place, &ignored) < 0)
        return false;
    if (place->file <= spool->newest_file)
        return true;
    int fd = open(segment_path(spool->directory.text, place->file).text, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return false;
    pthread_mutex_lock(&spool->lock);
    keep_open(spool, place->file, fd);
    pthread_mutex_unlock(&spool->lock);
    return true;
}

int spool_append(struct spool *spool, const struct buffer *batch, struct error *err)
{
    struct spool_entry entry = {.number = spool->last + 1, .size_bytes = batch->size};

    /* Reserve the entry first, since adding it must not fail once the batch is in a file. */
    pthread_mutex_lock(&spool->lock);
    bool has_room = ARRAY_RESERVE(spool->entries, 1);
    pthread_mutex_unlock(&spool->lock);
    if (!has_room)
        return error_no_memory(err);
    bool is_in_file = write_to_file(spool, batch, &entry.place);

    keep_directory(spool, is_in_file && has_name(spool, entry.place.file));
    if (!is_in_file) {
        entry.place = (struct segment_place){0};
        if (!(entry.memory = malloc(batch->size)))
            return error_no_memory(err);
        memcpy(entry.memory, batch->data, batch->size);
    }
    pthread_mutex_lock(&spool->lock);
    spool->entries.items[spool->entries.count++] = entry;
    spool->last = entry.number;
    spool->bytes += (int64_t)entry.size_bytes;
    if (entry.memory)
        spool->memory_bytes += (int64_t)entry.size_bytes;
    else
        thin_before(spool, entry.place.file);
    pthread_mutex_unlock(&spool->lock);
    return 0;
}

bool spool_has_room(struct spool *spool)
{
    pthread_mutex_lock(&spool->lock);
    bool room = spool->memory_bytes < MAX_MEMORY_BYTES && spool->bytes < spool->cap_bytes;
    pthread_mutex_unlock(&spool->lock);
    return room;
}

static int load(const struct spool *spool, const struct spool_entry *entry, struct buffer *batch,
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
    int kept = descriptor_of(spool, entry->place.file);
    int fd = kept >= 0 ? kept : open(path.text, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return error_system(err, "cannot read %s", path.text);
    ssize_t size = file_read_at(fd, batch->data, entry->size_bytes, entry->place.offset);

    if (fd != kept)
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
    size_t at = *number ? count_up_to(spool, *number - 1) : 0;

    if (at < spool->entries.count) {
        *number = spool->entries.items[at].number;
        rc = load(spool, &spool->entries.items[at], batch, err);
    }
    pthread_mutex_unlock(&spool->lock);
    return rc;
}

void spool_release(struct spool *spool, uint64_t number)
{
    pthread_mutex_lock(&spool->lock);
    size_t count = count_up_to(spool, number);

    for (size_t i = 0; i < count; i++) {
        struct spool_entry *entry = &spool->entries.items[i];

        spool->bytes -= (int64_t)entry->size_bytes;
        if (entry->memory)
            spool->memory_bytes -= (int64_t)entry->size_bytes;
        free(entry->memory);
        for (; spool->oldest_file < entry->place.file; spool->oldest_file++) {
            unlink(segment_path(spool->directory.text, spool->oldest_file).text);
            close_file(spool, spool->oldest_file);
        }
    }
    spool->entries.count -= count;
    if (count)
        memmove(spool->entries.items, spool->entries.items + count,
                spool->entries.count * sizeof(struct spool_entry));
    pthread_mutex_unlock(&spool->lock);
}

bool spool_is_empty(struct spool *spool)
{
    pthread_mutex_lock(&spool->lock);
    bool empty = !spool->entries.count;
    pthread_mutex_unlock(&spool->lock);
    return empty;
}

static bool is_on_disk(const struct spool *spool, uint64_t number)
{
    const struct spool_entry *entry = &spool->entries.items[count_up_to(spool, number) - 1];

    return !entry->memory && has_name(spool, entry->place.file);
}

/* Copies all batches, or with `only_missing` those that are in no file of the directory. One that
 * cannot be read is passed over, and readers count its events as lost. */
static bool copy(struct spool *spool, struct segment_writer *writer, bool only_missing,
                 void (*on_progress)(void *context), void *context)
{
    struct buffer batch = {0};
    struct error ignored;
    bool copied = true;
    int rc;

    for (uint64_t number = 0; copied && (rc = spool_read(spool, &number, &batch, &ignored));
         number++) {
        pthread_mutex_lock(&spool->lock);
        bool is_wanted =
            rc > 0 && count_up_to(spool, number) && !(only_missing && is_on_disk(spool, number));
        pthread_mutex_unlock(&spool->lock);
        if (is_wanted)
            copied = writer && segment_writer_append(writer, &batch, NULL, &ignored) == 0;
        on_progress(context);
    }
    buffer_free(&batch);
    return copied;
}

bool spool_keep(struct spool *spool, const char *parent, void (*on_progress)(void *context),
                void *context, struct path *kept)
{
    *kept = path_format("%s/%s", parent, path_last_part(spool->directory.text));
    bool is_elsewhere = strcmp(kept->text, spool->directory.text) != 0;
    struct segment_writer *writer = is_elsewhere ? start_directory(kept->text) : NULL;
    bool is_moved = writer && copy(spool, writer, false, on_progress, context);

    segment_writer_close(writer);
    if (is_moved) {
        spool_release(spool, UINT64_MAX);
        return true;
    }
    if (writer)
        file_remove_directory(kept->text);
    *kept = spool->directory;
    mkdir(kept->text, 0700);
    reopen_writer(spool);
    return copy(spool, spool->writer, true, on_progress, context);
}
