/* Interns strings: equal text gets one small id, counted from 1. Id 0 is the empty string.
 * All zeroes is empty. Not thread-safe. */
#ifndef BASE_NAMES_H
#define BASE_NAMES_H

#include <stddef.h>
#include <stdint.h>

#include "base/array.h"
#include "base/buffer.h"

struct names {
    struct buffer text;      /* every name with its terminator, in the order of the ids */
    ARRAY(uint32_t) offsets; /* where in `text` the name with id i + 1 starts */
    uint32_t *slots;         /* ids, by the hash of their text */
    size_t slot_count;
};

void names_free(struct names *names);
void names_clear(struct names *names);

/* Text stops at its first NUL. Out of memory, returns 0 and sets names->text.failed. */
uint32_t names_add(struct names *names, const char *text, size_t size_bytes);
uint32_t names_add_string(struct names *names, const char *string);

/* Valid until the next addition. An unknown id gives the empty string. */
static inline const char *names_get(const struct names *names, uint64_t id)
{
    return id && id <= names->offsets.count ? names->text.data + names->offsets.items[id - 1] : "";
}

static inline size_t names_size(const struct names *names, uint64_t id)
{
    if (!id || id > names->offsets.count)
        return 0;
    size_t end = id < names->offsets.count ? names->offsets.items[id] : names->text.size;

    return end - names->offsets.items[id - 1] - 1;
}

#endif
