#include "agent/drain/ring_set.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/text.h"

/* Spent rings are removed only at a commit, so a batch is due once this many have accumulated. */
#define MAX_SPENT_RINGS 16

#define MEASURE_EVERY_NS (100 * NS_PER_MS)
#define SHRINK_EVERY_NS NS_PER_S

/* The first chunks to be given back may end the shortage before the rest of a burst is free. */
#define KEEP_SHRINKING_NS (30 * NS_PER_S)

void ring_set_free(struct ring_set *rings)
{
    for (size_t i = 0; i < rings->open.count; i++)
        ring_reader_close(rings->open.items[i].reader);
    free(rings->open.items);
    map_free(&rings->known);
    string_table_free(&rings->refused);
}

/* Reports an unreadable ring. No gpuagent may be connected yet, so the batch gets a note too, and
 * the file stays until that batch is spooled. */
static void refuse(struct ring_set *rings, const char *name, struct batch_builder *batch,
                   struct error *err)
{
    error_format(err, "a process is not traced: %s", err->message);
    batch_builder_add_note(batch, 0, err->message, false);
    rings->on_note(rings->context, 0, err->message);
    if (!rings->history.is_copy)
        string_table_add_string(&rings->refused, name);
}

/* Returns whether the file is new. */
static bool make_known(struct ring_set *rings, const char *name)
{
    return !map_find(&rings->known, hash_string(name)) &&
           map_insert(&rings->known, hash_string(name));
}

/* Reads a warning that a probe has left as a symbolic link. The link stays, so that other processes
 * do not repeat the warning. */
static void take_warning(struct ring_set *rings, const char *name, struct batch_builder *batch)
{
    uint64_t launch = strtoull(name, NULL, 16);
    char text[1024] = "";

    if (!make_known(rings, name) ||
        readlink(path_format("%s/%s", rings->directory, name).text, text, sizeof(text) - 1) <= 0)
        return;
    batch_builder_add_note(batch, launch, text, false);
    rings->on_note(rings->context, launch, text);
}

/* Takes over the descriptor. */
static void open_ring(struct ring_set *rings, const char *name, int fd, struct batch_builder *batch)
{
    struct path path = path_format("%s/%s", rings->directory, name);
    struct named_ring ring = {.name_hash = hash_string(name)};
    struct error err;

    if (!ARRAY_RESERVE(rings->open, 1) || !make_known(rings, name)) {
        close(fd);
        return;
    }
    int rc = ring_reader_open(fd, path.text, rings->history, rings->on_note, rings->context,
                              &ring.reader, &err);

    if (rc == 0)
        rings->open.items[rings->open.count++] = ring;
    else if (rc != -EALREADY)
        refuse(rings, name, batch, &err);
    else if (!rings->history.is_copy)
        unlink(path.text);
}

static void open_by_name(struct ring_set *rings, int directory_fd, const char *name,
                         struct batch_builder *batch)
{
    int mode = rings->history.is_copy ? O_RDONLY : O_RDWR;
    struct error err;

    if (map_find(&rings->known, hash_string(name)))
        return;
    int fd = openat(directory_fd, name, mode | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);

    if (fd >= 0) {
        open_ring(rings, name, fd, batch);
    } else if (errno != ENOENT) {
        error_format_errno(&err, "cannot open %s/%s", rings->directory, name);
        if (make_known(rings, name))
            refuse(rings, name, batch, &err);
    }
}

void ring_set_adopt(struct ring_set *rings, uint64_t process, int fd, struct batch_builder *batch)
{
    open_ring(rings, ring_name(process).text, fd, batch);
}

/* After the directory has been removed, another user could create one of the same name. */
static bool is_own_directory(const struct ring_set *rings, DIR *listing)
{
    struct stat status;

    return rings->history.is_copy ||
           (fstat(dirfd(listing), &status) == 0 && status.st_uid == geteuid());
}

void ring_set_discover(struct ring_set *rings, struct batch_builder *batch)
{
    DIR *listing = opendir(rings->directory);

    if (!listing)
        return;
    bool is_own = is_own_directory(rings, listing);

    for (const struct dirent *entry; is_own && (entry = readdir(listing));) {
        if (text_ends_with(entry->d_name, RING_SUFFIX))
            open_by_name(rings, dirfd(listing), entry->d_name, batch);
        else if (text_ends_with(entry->d_name, RING_WARNING_SUFFIX))
            take_warning(rings, entry->d_name, batch);
    }
    closedir(listing);
}

bool ring_set_drain(struct ring_set *rings, struct batch_builder *batch)
{
    size_t spent = 0;
    bool due = false;

    ring_set_discover(rings, batch);
    for (size_t i = 0; i < rings->open.count; i++) {
        size_t at = (rings->first + i) % rings->open.count;

        due |= ring_reader_drain(rings->open.items[at].reader, batch);
        spent += ring_reader_is_spent(rings->open.items[at].reader);
        if (batch_builder_is_full(batch)) {
            rings->first = at + 1;
            return true;
        }
    }
    return due || spent >= MAX_SPENT_RINGS;
}

static bool is_tight(struct shm_budget budget)
{
    return budget.used_bytes > budget.limit_bytes / 4;
}

struct shm_budget ring_set_measure_budget(struct ring_set *rings)
{
    struct path parent = path_directory(rings->directory);

    if (shm_budget_read(parent.text, 0, &rings->budget) && is_tight(rings->budget)) {
        int64_t foreign_bytes = shm_budget_foreign_bytes(rings->directory, rings->under_daemon);

        RING_SET_EACH (ring, rings)
            foreign_bytes -= ring_reader_nameless_bytes(ring->reader);
        shm_budget_read(parent.text, MAX(foreign_bytes, 0), &rings->budget);
    }
    rings->measured_ns = clock_now_ns();
    return rings->budget;
}

void ring_set_balance(struct ring_set *rings)
{
    int64_t now_ns = clock_now_ns();
    int64_t backed_bytes = 0;

    RING_SET_EACH (ring, rings)
        backed_bytes += ring_reader_backed_bytes(ring->reader);
    /* Measure again when a ring has grown, so that the same memory is not granted twice. */
    if (now_ns - rings->measured_ns >= MEASURE_EVERY_NS || backed_bytes > rings->backed_bytes)
        ring_set_measure_budget(rings);
    rings->backed_bytes = backed_bytes;
    RING_SET_EACH (ring, rings)
        ring_reader_grant(ring->reader, rings->budget, rings->open.count);
    if (is_tight(rings->budget))
        rings->shrink_until_ns = now_ns + KEEP_SHRINKING_NS;
    if (now_ns >= rings->shrink_until_ns || now_ns - rings->shrunk_ns < SHRINK_EVERY_NS)
        return;
    rings->shrunk_ns = now_ns;
    RING_SET_EACH (ring, rings)
        ring_reader_shrink(ring->reader);
}

size_t ring_set_can_wait(const struct ring_set *rings, int *watches, size_t capacity)
{
    size_t count = 0;

    RING_SET_EACH (ring, rings) {
        if (count == capacity || !ring_reader_can_wait(ring->reader, &watches[count++]))
            return 0;
    }
    return count;
}

bool ring_set_are_live(const struct ring_set *rings)
{
    for (size_t i = 0; i < rings->open.count; i++) {
        if (!ring_reader_is_spent(rings->open.items[i].reader))
            return true;
    }
    return false;
}

void ring_set_commit(struct ring_set *rings)
{
    size_t kept = 0;

    for (size_t i = 0; i < rings->open.count; i++) {
        struct named_ring ring = rings->open.items[i];

        if (!ring_reader_is_spent(ring.reader)) {
            ring_reader_commit(ring.reader);
            rings->open.items[kept++] = ring;
            continue;
        }
        ring_reader_close(ring.reader);
        map_remove(&rings->known, map_find(&rings->known, ring.name_hash));
    }
    rings->open.count = kept;
    for (size_t id = 1; id <= rings->refused.offsets.count; id++)
        unlink(path_format("%s/%s", rings->directory, string_table_get(&rings->refused, id)).text);
    string_table_clear(&rings->refused);
}
