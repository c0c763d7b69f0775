/* A binary heap in an ARRAY. items[0] is the item that precedes all others. The functions are
 * inline, so that the compiler can specialise them for the item's size and comparison. */
#ifndef BASE_HEAP_H
#define BASE_HEAP_H

#include <string.h>

#include "base/array.h"

typedef bool heap_precedes(const void *a, const void *b);

/* Adds a copy of *item. False when out of memory. */
#define HEAP_PUSH(array, item, precedes) \
    (ARRAY_RESERVE(array, 1) &&          \
     (heap_raise((array).items, (array).count++, item, sizeof((array).items[0]), precedes), true))

/* Removes items[0], which must exist. */
#define HEAP_POP(array, precedes) \
    heap_sink((array).items, --(array).count, sizeof((array).items[0]), precedes)

static inline void heap_raise(void *items, size_t at, const void *item, size_t item_bytes,
                              heap_precedes *precedes)
{
    char *heap = items;

    for (; at && precedes(item, heap + (at - 1) / 2 * item_bytes); at = (at - 1) / 2)
        memcpy(heap + at * item_bytes, heap + (at - 1) / 2 * item_bytes, item_bytes);
    memcpy(heap + at * item_bytes, item, item_bytes);
}

/* Moves the item at index `count` to the root, and sifts it down. */
static inline void heap_sink(void *items, size_t count, size_t item_bytes, heap_precedes *precedes)
{
    char *heap = items;
    const char *last = heap + count * item_bytes;
    size_t at = 0;

    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count &&
                 precedes(heap + (child + 1) * item_bytes, heap + child * item_bytes);
        if (!precedes(heap + child * item_bytes, last))
            break;
        memcpy(heap + at * item_bytes, heap + child * item_bytes, item_bytes);
    }
    memmove(heap + at * item_bytes, last, item_bytes);
}

#endif
