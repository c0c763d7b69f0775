/* For the sorter: orders the records that are in memory. */
#ifndef MERGE_SORT_SORTER_MEMORY_H
#define MERGE_SORT_SORTER_MEMORY_H

#include "merge/sort/sorter.h"

struct sorter_entry {
    struct sort_key key;
    uint32_t offset; /* of its data */
    uint16_t size_bytes;
    uint16_t bucket; /* for sorter_entries_sort() */
};

static inline bool sort_key_precedes(const struct sort_key *a, const struct sort_key *b)
{
    if (a->part[0] != b->part[0])
        return a->part[0] < b->part[0];
    return a->part[1] != b->part[1] ? a->part[1] < b->part[1] : a->part[2] < b->part[2];
}

/* `newest_first` is used up. In `sorted`, equal keys are in the order in which they were added. */
void sorter_entries_sort(struct sorter_entry *newest_first, size_t count,
                         struct sorter_entry *sorted);

#endif
