/* Arrays of any length within a memory budget. Recently used pages are in memory, and the others in
 * an unnamed temporary file, so access is fast only if it has locality. An item that was never
 * written is all zeroes. Not thread-safe, even for reading. */
#ifndef MERGE_SORT_PAGED_ARRAY_H
#define MERGE_SORT_PAGED_ARRAY_H

#include "base/map_numbers.h"
#include "merge/sort/sorter.h"

/* Shared by several arrays. It keeps their first failure, so that the user need check only once
 * after each stage of its work. After a failure, any item may read as all zeroes. */
struct pager {
    const struct sort_budget *budget;
    int failure; /* an errno */
};

static inline int pager_check(const struct pager *pager, struct error *err)
{
    return sorter_spill_error(pager->budget->directory, pager->failure, err);
}

struct paged_array_frame {
    size_t page;
    bool is_changed, was_used;
};

/* Users may read and set `count`. The rest is private. */
struct paged_array {
    size_t count;

    size_t item_bytes;
    unsigned shift; /* a page holds 2^shift items */
    size_t page;    /* the current page */
    char *bytes;    /* its items */
    struct paged_array_frame *frame;

    struct pager *pager;
    char *memory;
    struct paged_array_frame *frames;
    size_t frame_count, frames_taken, hand;
    struct map frame_by_page;
    int fd;
    size_t file_pages;
};

/* `places` is the number of positions that the user works at in turn. The array takes `percent` of
 * the budget, or two small pages for each position if that is more. It borrows the pager. Returns
 * NULL when out of memory. */
struct paged_array *paged_array_create(struct pager *pager, int percent, size_t item_bytes,
                                       size_t places);
void paged_array_destroy(struct paged_array *paged);

/* Makes a page the current one. Only for the functions below. */
void paged_array_turn(struct paged_array *paged, size_t page);

/* These return an item to read, and one to change. The pointer is valid until the next use of the
 * same array. */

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

/* Returns how many of the `count` sorted items from `first` on are no greater than `wanted`. The
 * search is fastest if the answer is near `guess`. */
size_t paged_array_count_up_to(struct paged_array *paged, size_t first, size_t count, size_t guess,
                               const void *wanted, int (*compare)(const void *, const void *));

#endif
