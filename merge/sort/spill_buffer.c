#include "merge/sort/spill_buffer.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/file.h"

#define WRITE_BYTES (256 << 10)

/* Small, since a timeline reads arguments track by track, which skips through the file. */
#define WINDOW_BYTES (16 << 10)
#define WINDOWS 8

struct window {
    int64_t offset;
    struct buffer bytes;
};

struct spill_buffer {
    struct path directory;
    size_t limit_bytes;
    int fd;
    int64_t file_bytes;
    struct buffer tail; /* what follows the file; no addition lies partly in each */
    struct window windows[WINDOWS];
    size_t recent, oldest;
    int failure; /* an errno */
};

struct spill_buffer *spill_buffer_create(const struct sort_budget *budget, int percent)
{
    struct spill_buffer *scratch = calloc(1, sizeof(*scratch));

    if (!scratch)
        return NULL;
    scratch->directory = path_format("%s", budget->directory);
    scratch->limit_bytes = budget->bytes / 100 * (size_t)percent;
    scratch->fd = -1;
    return scratch;
}

void spill_buffer_destroy(struct spill_buffer *scratch)
{
    if (!scratch)
        return;
    if (scratch->fd >= 0)
        close(scratch->fd);
    buffer_free(&scratch->tail);
    for (size_t i = 0; i < WINDOWS; i++)
        buffer_free(&scratch->windows[i].bytes);
    free(scratch);
}

int64_t spill_buffer_size(const struct spill_buffer *scratch)
{
    return scratch->file_bytes + (int64_t)scratch->tail.size;
}

static void spill(struct spill_buffer *scratch)
{
    if (scratch->fd < 0 && !scratch->failure)
        scratch->fd = file_open_unnamed(scratch->directory.text);
    if (!scratch->failure && (scratch->fd < 0 || file_write_all(scratch->fd, scratch->tail.data,
                                                                scratch->tail.size) < 0))
        scratch->failure = errno;
    scratch->file_bytes += (int64_t)scratch->tail.size;
    scratch->tail.size = 0;
    if (scratch->limit_bytes > WRITE_BYTES) {
        scratch->limit_bytes = WRITE_BYTES;
        buffer_free(&scratch->tail);
    }
}

/* Where to write the next addition, or NULL. */
static inline char *make_room(struct spill_buffer *scratch, size_t size_bytes)
{
    if (scratch->tail.size > scratch->limit_bytes)
        spill(scratch);
    if (buffer_reserve(&scratch->tail, size_bytes))
        return scratch->tail.data + scratch->tail.size;
    scratch->failure = ENOMEM;
    return NULL;
}

int64_t spill_buffer_add(struct spill_buffer *scratch, const void *bytes, size_t size_bytes)
{
    int64_t offset = spill_buffer_size(scratch);

    if (make_room(scratch, size_bytes))
        buffer_add(&scratch->tail, bytes, size_bytes);
    return offset;
}

int64_t spill_buffer_add_sized(struct spill_buffer *scratch, const void *bytes, size_t size_bytes)
{
    int64_t offset = spill_buffer_size(scratch);
    uint32_t size = (uint32_t)size_bytes;

    if (make_room(scratch, sizeof(size) + size_bytes)) {
        buffer_add(&scratch->tail, &size, sizeof(size));
        buffer_add(&scratch->tail, bytes, size_bytes);
    }
    return offset;
}

void spill_buffer_add_event(struct spill_buffer *scratch, const struct event *event)
{
    char *room = make_room(scratch, sizeof(*event));

    if (room)
        scratch->tail.size += (size_t)((char *)event_pack(event, (int64_t *)room) - room);
}

static bool holds(const struct window *window, int64_t offset, size_t size_bytes)
{
    return offset >= window->offset &&
           (size_t)(offset - window->offset) + size_bytes <= window->bytes.size;
}

static bool load(struct spill_buffer *scratch, struct window *window, int64_t offset,
                 size_t size_bytes)
{
    size_t wanted = MIN(MAX(size_bytes, WINDOW_BYTES), (size_t)(scratch->file_bytes - offset));

    window->offset = offset;
    window->bytes.size = 0;
    if (!buffer_reserve(&window->bytes, wanted))
        scratch->failure = ENOMEM;
    else if (file_read_at(scratch->fd, window->bytes.data, wanted, offset) != (ssize_t)wanted ||
             wanted < size_bytes)
        scratch->failure = EIO;
    else
        window->bytes.size = wanted;
    return !scratch->failure;
}

const void *spill_buffer_get(struct spill_buffer *scratch, int64_t offset, size_t size_bytes)
{
    if (scratch->failure)
        return NULL;
    if (offset >= scratch->file_bytes)
        return size_bytes ? scratch->tail.data + (offset - scratch->file_bytes) : "";
    for (size_t tried = 0; !holds(&scratch->windows[scratch->recent], offset, size_bytes);) {
        scratch->recent = (scratch->recent + 1) % WINDOWS;
        if (++tried < WINDOWS)
            continue;
        scratch->recent = scratch->oldest++ % WINDOWS;
        if (!load(scratch, &scratch->windows[scratch->recent], offset, size_bytes))
            return NULL;
    }
    const struct window *window = &scratch->windows[scratch->recent];
    return window->bytes.data + (offset - window->offset);
}

const void *spill_buffer_get_sized(struct spill_buffer *scratch, int64_t offset, size_t *size_bytes)
{
    uint32_t size = 0;
    const void *head = spill_buffer_get(scratch, offset, sizeof(size));

    if (head)
        memcpy(&size, head, sizeof(size));
    const void *bytes = spill_buffer_get(scratch, offset + (int64_t)sizeof(size), size);

    *size_bytes = bytes ? size : 0;
    return bytes;
}

bool spill_buffer_next_event(struct spill_buffer *scratch, int64_t *offset, struct event *event)
{
    const char *head = spill_buffer_get(scratch, *offset, EVENT_HEAD_BYTES);
    uint64_t present;

    if (!head)
        return false;
    memcpy(&present, head + offsetof(struct event, fields.present), sizeof(present));
    size_t size = EVENT_HEAD_BYTES + (size_t)__builtin_popcountll(present) * sizeof(int64_t);
    const char *words = spill_buffer_get(scratch, *offset, size);

    if (words && mask_has_extended(present)) {
        size_t extended_count;

        memcpy(&extended_count, words + size - sizeof(int64_t), sizeof(extended_count));
        size += 2 * extended_count * sizeof(int64_t);
        words = spill_buffer_get(scratch, *offset, size);
    }
    if (words)
        event_unpack(event, (const int64_t *)words);
    *offset += (int64_t)size;
    return words;
}

void spill_buffer_replace(struct spill_buffer *scratch, int64_t offset, const void *bytes,
                          size_t size_bytes)
{
    if (scratch->failure || !size_bytes)
        return;
    if (offset >= scratch->file_bytes) {
        memcpy(scratch->tail.data + (offset - scratch->file_bytes), bytes, size_bytes);
        return;
    }
    if (lseek(scratch->fd, offset, SEEK_SET) < 0 ||
        file_write_all(scratch->fd, bytes, size_bytes) < 0 || lseek(scratch->fd, 0, SEEK_END) < 0)
        scratch->failure = errno;
    for (size_t i = 0; i < WINDOWS; i++)
        scratch->windows[i].bytes.size = 0;
}

int spill_buffer_check(const struct spill_buffer *scratch, struct error *err)
{
    if (!scratch->failure || scratch->failure == ENOMEM)
        return scratch->failure ? error_no_memory(err) : 0;
    errno = scratch->failure;
    return sorter_spill_failure(scratch->directory.text, err);
}
