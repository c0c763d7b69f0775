/* Arrays of any length within a budget of memory. The pages that were used last are in memory, and
 * the others in a temporary file that has no name, so it is fast only where each use lies near an
 * earlier one. An item that was never written is all zeroes. Not thread-safe, even for reading. */
#ifndef MERGE_SORT_PAGED_ARRAY_H
#define MERGE_SORT_PAGED_ARRAY_H

#include "base/map.h"
#include "merge/sort/sorter.h"

/* What several arrays share. Their first failure is kept, so that a user checks once for each stage
 * of its work. After it, any item may read as all zeroes. */
struct pager {
    const struct sort_budget *budget;
    int failure; /* an errno */
};

int pager_check(const struct pager *pager, struct error *err);

struct paged_array_frame {
    size_t page;
    bool is_changed, was_used;
};

/* Only `count` is for users, who may also set it. */
struct paged_array {
    size_t count;

    size_t item_bytes;
    unsigned shift; /* a page has two to this power of items */
    size_t page;    /* the one at hand, */
    char *bytes;    /* its items, */
    struct paged_array_frame *frame;

    struct pager *pager;
    char *memory;
    struct paged_array_frame *frames;
    size_t frame_count, frames_taken, hand;
    struct map frame_by_page;
    int fd;
    size_t file_pages;
};

/* `places` is at how many places it will be used in turn. It takes `percent` of the budget, or two
 * small pages for each place if that is more. Borrows the pager. NULL when out of memory. */
struct paged_array *paged_array_create(struct pager *pager, int percent, size_t item_bytes,
                                       size_t places);
void paged_array_destroy(struct paged_array *paged);

void paged_array_turn(struct paged_array *paged, size_t page);

/* The pointers from these are valid until the next use of the same array. */

static inline const void *paged_array_get(struct paged_array *paged, size_t index)
{
    if (index >> paged->shift != paged->page)
        paged_array_turn(paged, index >> paged->shift);
    return paged->bytes + (index & (((size_t)1 << paged->shift) - 1)) * paged->item_bytes;
}

static inline void *paged_array_change(struct paged_array *paged, size_t index)
{
    void *item = (void *)paged_array_get(paged, index);

    paged->frame->is_changed = true;
    return item;
}

#define PAGED_ARRAY_PUSH(paged, type, ...) \
    (*(type *)paged_array_change(paged, (paged)->count++) = (__VA_ARGS__))

/* Of `count` sorted items from `first` on: how many come no later than `wanted`. It is quickest if
 * that is close to `guess`. */
size_t paged_array_count_up_to(struct paged_array *paged, size_t first, size_t count, size_t guess,
                               const void *wanted, int (*compare)(const void *, const void *));

#endif
