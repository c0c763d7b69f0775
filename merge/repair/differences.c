#include "merge/repair/differences.h"

#include <stdlib.h>

/* One item. The arithmetic is unsigned, so that absurd times wrap instead of overflowing. */
struct differences {
    size_t parent;  /* its index plus one, or 0 for a root */
    size_t below;   /* how many descendants it has */
    uint64_t above; /* its value minus its parent's */
};

struct differences *differences_create(size_t count)
{
    return calloc(count + 1, sizeof(struct differences));
}

/* Returns the item's root, and sets how far the item's value is above that one's. */
static size_t root_of(const struct differences *all, size_t item, uint64_t *above)
{
    for (*above = 0; all[item].parent; item = all[item].parent - 1)
        *above += all[item].above;
    return item;
}

static void attach(struct differences *all, size_t child, size_t parent, uint64_t above)
{
    all[child].parent = parent + 1;
    all[child].above = above;
    all[parent].below += all[child].below + 1;
}

void differences_add(struct differences *all, size_t a, size_t b, int64_t difference)
{
    uint64_t a_above, b_above;
    size_t a_root = root_of(all, a, &a_above), b_root = root_of(all, b, &b_above);
    uint64_t between_roots = (uint64_t)difference - a_above + b_above;

    if (a_root == b_root)
        return;
    if (all[a_root].below < all[b_root].below)
        attach(all, a_root, b_root, between_roots);
    else
        attach(all, b_root, a_root, -between_roots);
}

bool differences_find(const struct differences *all, size_t a, size_t b, int64_t *difference)
{
    uint64_t a_above, b_above;

    if (root_of(all, a, &a_above) != root_of(all, b, &b_above))
        return false;
    *difference = (int64_t)(a_above - b_above);
    return true;
}
