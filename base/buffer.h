/* A growable byte buffer. All zeroes is empty. When memory runs out, the addition is dropped and
 * `failed` is set, so a writer needs to check only once, at the end. */
#ifndef BASE_BUFFER_H
#define BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/error.h"

struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
};

void buffer_free(struct buffer *buffer);
bool buffer_grow(struct buffer *buffer, size_t extra_bytes);

/* Makes room for `extra_bytes` and a terminator at data + size. False when out of memory. */
static inline bool buffer_reserve(struct buffer *buffer, size_t extra_bytes)
{
    return buffer->capacity - buffer->size > extra_bytes || buffer_grow(buffer, extra_bytes);
}

static inline void buffer_add(struct buffer *buffer, const void *bytes, size_t size_bytes)
{
    if (size_bytes && buffer_reserve(buffer, size_bytes)) {
        memcpy(buffer->data + buffer->size, bytes, size_bytes);
        buffer->size += size_bytes;
    }
}

static inline void buffer_add_string(struct buffer *buffer, const char *string)
{
    buffer_add(buffer, string, strlen(string));
}

static inline void buffer_add_char(struct buffer *buffer, char c)
{
    buffer_add(buffer, &c, 1);
}

void buffer_add_int(struct buffer *buffer, int64_t value);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);

/* The contents as a C string, valid until the next change. */
const char *buffer_string(struct buffer *buffer);

#endif
