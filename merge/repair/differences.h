/* Keeps known differences between the values of numbered items, such as processes' clocks, and
 * derives those that follow from them. It is a union-find forest. */
#ifndef MERGE_REPAIR_DIFFERENCES_H
#define MERGE_REPAIR_DIFFERENCES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct differences;

/* Makes room for items 0 to count - 1. Returns NULL when out of memory. Release it with free(). */
struct differences *differences_create(size_t count);

/* Records that a's value exceeds b's by `difference`, unless that difference is known already. */
void differences_add(struct differences *all, size_t a, size_t b, int64_t difference);

/* Finds a's value minus b's, and returns false if that is unknown. */
bool differences_find(const struct differences *all, size_t a, size_t b, int64_t *difference);

#endif
