#include "merge/sort/spill_buffer.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/file.h"

#define WRITE_BYTES (256 << 10)

/* The read cache has small windows, since a timeline reads arguments track by track, which jumps
 * around in the file. */
#define WINDOW_BYTES (16 << 10)
#define WINDOWS 8

struct read_window {
    int64_t offset;
    struct buffer bytes;
};

struct spill_buffer {
    struct path directory;
    size_t limit_bytes;
    int fd;
    int64_t file_bytes;
    /* The bytes after those in the file; no addition is split between the two. */
    struct buffer tail;
    struct read_window windows[WINDOWS];
    size_t recent, oldest;
    int failure; /* an errno */
};

struct spill_buffer *spill_buffer_create(const struct sort_budget *budget, int percent)
{
    struct spill_buffer *spill = calloc(1, sizeof(*spill));

    if (!spill)
        return NULL;
    spill->directory = path_format("%s", budget->directory);
    spill->limit_bytes = budget->bytes / 100 * (size_t)percent;
    spill->fd = -1;
    return spill;
}

void spill_buffer_destroy(struct spill_buffer *spill)
{
    if (!spill)
        return;
    if (spill->fd >= 0)
        close(spill->fd);
    buffer_free(&spill->tail);
    for (size_t i = 0; i < WINDOWS; i++)
        buffer_free(&spill->windows[i].bytes);
    free(spill);
}

int64_t spill_buffer_size(const struct spill_buffer *spill)
{
    return spill->file_bytes + (int64_t)spill->tail.size;
}

static void write_tail(struct spill_buffer *spill)
{
    if (spill->fd < 0 && !spill->failure)
        spill->fd = file_open_unnamed(spill->directory.text);
    if (!spill->failure &&
        (spill->fd < 0 || file_write_all(spill->fd, spill->tail.data, spill->tail.size) < 0))
        spill->failure = errno;
    spill->file_bytes += (int64_t)spill->tail.size;
    spill->tail.size = 0;
    if (spill->limit_bytes > WRITE_BYTES) {
        spill->limit_bytes = WRITE_BYTES;
        buffer_free(&spill->tail);
    }
}

/* Returns where to write the next addition, or NULL when out of memory. */
static inline char *make_room(struct spill_buffer *spill, size_t size_bytes)
{
    if (spill->tail.size > spill->limit_bytes)
        write_tail(spill);
    if (buffer_reserve(&spill->tail, size_bytes))
        return spill->tail.data + spill->tail.size;
    spill->failure = ENOMEM;
    return NULL;
}

int64_t spill_buffer_add(struct spill_buffer *spill, const void *bytes, size_t size_bytes)
{
    int64_t offset = spill_buffer_size(spill);

    if (make_room(spill, size_bytes))
        buffer_add(&spill->tail, bytes, size_bytes);
    return offset;
}

int64_t spill_buffer_add_sized(struct spill_buffer *spill, const void *bytes, size_t size_bytes)
{
    int64_t offset = spill_buffer_size(spill);
    uint32_t size = (uint32_t)size_bytes;

    if (make_room(spill, sizeof(size) + size_bytes)) {
        buffer_add(&spill->tail, &size, sizeof(size));
        buffer_add(&spill->tail, bytes, size_bytes);
    }
    return offset;
}

void spill_buffer_add_event(struct spill_buffer *spill, const struct event *event)
{
    char *room = make_room(spill, sizeof(*event));

    if (room)
        spill->tail.size += (size_t)((char *)event_pack(event, (int64_t *)room) - room);
}

static bool holds(const struct read_window *window, int64_t offset, size_t size_bytes)
{
    return offset >= window->offset &&
           (size_t)(offset - window->offset) + size_bytes <= window->bytes.size;
}

static bool load(struct spill_buffer *spill, struct read_window *window, int64_t offset,
                 size_t size_bytes)
{
    size_t wanted = MIN(MAX(size_bytes, WINDOW_BYTES), (size_t)(spill->file_bytes - offset));

    window->offset = offset;
    window->bytes.size = 0;
    if (!buffer_reserve(&window->bytes, wanted))
        spill->failure = ENOMEM;
    else if (file_read_at(spill->fd, window->bytes.data, wanted, offset) != (ssize_t)wanted ||
             wanted < size_bytes)
        spill->failure = EIO;
    else
        window->bytes.size = wanted;
    return !spill->failure;
}

const void *spill_buffer_get(struct spill_buffer *spill, int64_t offset, size_t size_bytes)
{
    if (spill->failure)
        return NULL;
    if (offset >= spill->file_bytes)
        return size_bytes ? spill->tail.data + (offset - spill->file_bytes) : "";
    for (size_t tried = 0; !holds(&spill->windows[spill->recent], offset, size_bytes);) {
        spill->recent = (spill->recent + 1) % WINDOWS;
        if (++tried < WINDOWS)
            continue;
        spill->recent = spill->oldest++ % WINDOWS;
        if (!load(spill, &spill->windows[spill->recent], offset, size_bytes))
            return NULL;
    }
    const struct read_window *window = &spill->windows[spill->recent];
    return window->bytes.data + (offset - window->offset);
}

const void *spill_buffer_get_sized(struct spill_buffer *spill, int64_t offset, size_t *size_bytes)
{
    uint32_t size = 0;
    const void *head = spill_buffer_get(spill, offset, sizeof(size));

    if (head)
        memcpy(&size, head, sizeof(size));
    const void *bytes = spill_buffer_get(spill, offset + (int64_t)sizeof(size), size);

    *size_bytes = bytes ? size : 0;
    return bytes;
}

bool spill_buffer_next_event(struct spill_buffer *spill, int64_t *offset, struct event *event)
{
    const char *head = spill_buffer_get(spill, *offset, EVENT_HEAD_BYTES);
    uint64_t present;

    if (!head)
        return false;
    memcpy(&present, head + offsetof(struct event, fields.present), sizeof(present));
    size_t size = EVENT_HEAD_BYTES + (size_t)__builtin_popcountll(present) * sizeof(int64_t);
    const char *words = spill_buffer_get(spill, *offset, size);

    if (words && mask_has_extended(present)) {
        size_t extended_count;

        memcpy(&extended_count, words + size - sizeof(int64_t), sizeof(extended_count));
        size += 2 * extended_count * sizeof(int64_t);
        words = spill_buffer_get(spill, *offset, size);
    }
    if (words)
        event_unpack(event, (const int64_t *)words);
    *offset += (int64_t)size;
    return words;
}

void spill_buffer_replace(struct spill_buffer *spill, int64_t offset, const void *bytes,
                          size_t size_bytes)
{
    if (spill->failure || !size_bytes)
        return;
    if (offset >= spill->file_bytes) {
        memcpy(spill->tail.data + (offset - spill->file_bytes), bytes, size_bytes);
        return;
    }
    for (size_t done = 0; done < size_bytes && !spill->failure;) {
        ssize_t written = pwrite(spill->fd, (const char *)bytes + done, size_bytes - done,
                                 offset + (int64_t)done);

        if (written > 0)
            done += (size_t)written;
        else if (!written || errno != EINTR)
            spill->failure = written ? errno : ENOSPC;
    }
    for (struct read_window *window = spill->windows; window < spill->windows + WINDOWS; window++) {
        if (holds(window, offset, size_bytes))
            memcpy(window->bytes.data + (offset - window->offset), bytes, size_bytes);
        else if (offset < window->offset + (int64_t)window->bytes.size &&
                 window->offset < offset + (int64_t)size_bytes)
            window->bytes.size = 0;
    }
}

int spill_buffer_check(const struct spill_buffer *spill, struct error *err)
{
    return sorter_spill_error(spill->directory.text, spill->failure, err);
}
