/* Macros for fixed-size and growable arrays, and for minimum, maximum and comparison. */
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

/* A growable array. All zeroes is empty; release it with free(array.items). */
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

/* Points past the last item. Safe for an empty array, whose null pointer must not be added to. */
#define ARRAY_END(array) ((array).count ? (array).items + (array).count : (array).items)

#define ARRAY_SORT(array, compare) \
    array_sort((array).items, (array).count, sizeof((array).items[0]), compare)

/* The slow path of ARRAY_RESERVE(). `items_pointer` is the address of the array's pointer. */
bool array_grow(void *items_pointer, size_t *capacity, size_t needed, size_t item_bytes);

/* Like qsort(), but accepts the null pointer of an empty array. */
void array_sort(void *items, size_t count, size_t item_bytes,
                int (*compare)(const void *, const void *));

/* Binary search in sorted items: returns how many are less than or equal to `wanted`. */
size_t array_count_up_to(const void *items, size_t count, size_t item_bytes, const void *wanted,
                         int (*compare)(const void *, const void *));

#endif
