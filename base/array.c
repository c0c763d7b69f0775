#include "base/array.h"

#include <stdlib.h>
#include <string.h>

bool array_grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_bytes)
{
    size_t grown = MAX(MAX(*capacity * 2, needed), 8);
    void *items;

    memcpy(&items, items_pointer, sizeof(items));
    items = reallocarray(items, grown, item_bytes);
    if (!items)
        return false;
    memcpy(items_pointer, &items, sizeof(items));
    *capacity = grown;
    return true;
}

void array_sort(void *items, size_t count, size_t item_bytes,
                int (*compare)(const void *, const void *))
{
    if (count > 1)
        qsort(items, count, item_bytes, compare);
}

size_t array_count_up_to(const void *items, size_t count, size_t item_bytes, const void *wanted,
                         int (*compare)(const void *, const void *))
{
    size_t low = 0;

    while (low < count) {
        size_t half = (low + count) / 2;

        if (compare((const char *)items + half * item_bytes, wanted) <= 0)
            low = half + 1;
        else
            count = half;
    }
    return low;
}
