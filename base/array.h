/* Fixed and growing arrays, and the small arithmetic that goes with them. */
#ifndef BASE_ARRAY_H
#define BASE_ARRAY_H

#include <stdbool.h>
#include <stddef.h>

#define ARRAY_LEN(array) (sizeof(array) / sizeof((array)[0]))

/* These evaluate their arguments twice. */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CLAMP(value, low, high) MIN(MAX(value, low), high)
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/* A growing array. All zeroes is empty; release it with free(array.items). */
#define ARRAY(type)      \
    struct {             \
        type *items;     \
        size_t count;    \
        size_t capacity; \
    }

/* Makes room for `extra` more items. False when out of memory, with the array unchanged. */
#define ARRAY_RESERVE(array, extra)                                                 \
    ((array).capacity - (array).count >= (size_t)(extra) ||                         \
     array_grow(&(array).items, &(array).capacity, (array).count + (size_t)(extra), \
                sizeof((array).items[0])))

/* Appends a value. False when out of memory. */
#define ARRAY_PUSH(array, ...) \
    (ARRAY_RESERVE(array, 1) && ((array).items[(array).count++] = (__VA_ARGS__), true))

/* Past the last item. An empty array may have a null pointer, to which not even 0 may be added. */
#define ARRAY_END(array) ((array).count ? (array).items + (array).count : (array).items)

#define ARRAY_SORT(array, compare) \
    array_sort((array).items, (array).count, sizeof((array).items[0]), compare)

bool array_grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_bytes);

/* qsort that accepts an empty array's null pointer. */
void array_sort(void *items, size_t count, size_t item_bytes,
                int (*compare)(const void *, const void *));

/* Of sorted items: how many come no later than `wanted`. */
size_t array_count_up_to(const void *items, size_t count, size_t item_bytes, const void *wanted,
                         int (*compare)(const void *, const void *));

#endif
