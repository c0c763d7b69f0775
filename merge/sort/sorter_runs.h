/* The internals of the sorter: sorting the records in memory into a run, writing runs to a
 * temporary file, and merging them. Functions that can fail return 0 or a positive errno. */
#ifndef MERGE_SORT_SORTER_RUNS_H
#define MERGE_SORT_SORTER_RUNS_H

#include "base/array.h"
#include "merge/sort/sorter.h"

struct sorter_entry {
    struct sort_key key;
    uint32_t offset; /* of its data in the arena */
    uint16_t size_bytes;
    uint16_t bucket; /* scratch space for sorter_entries_sort() */
};

static inline bool sort_key_precedes(const struct sort_key *a, const struct sort_key *b)
{
    if (a->part[0] != b->part[0])
        return a->part[0] < b->part[0];
    return a->part[1] != b->part[1] ? a->part[1] < b->part[1] : a->part[2] < b->part[2];
}

/* Sorts the entries into `sorted`, with equal keys in the order in which they were added. It uses
 * `newest_first` as scratch space. */
void sorter_entries_sort(struct sorter_entry *newest_first, size_t count,
                         struct sorter_entry *sorted);

/* Set `fd`; the rest starts as zeroes. */
struct sorter_runs {
    int fd;
    int64_t file_bytes;
    size_t max_record_bytes;
    ARRAY(struct sorter_run) all;

    char *memory; /* the runs' heads and read windows */
    size_t window_bytes;
    /* Of the run that gave the last record, and usually gives the next. */
    struct sorter_head *first;
    struct sorter_head **heap; /* those of the other runs that have records left, smallest first */
    size_t heap_count;
};

/* Closes the file too. */
void sorter_runs_free(struct sorter_runs *runs);

int sorter_runs_add(struct sorter_runs *runs, const struct sorter_entry *sorted, size_t count,
                    const char *data);

/* Starts the merge, after which no run may be added. The first call divides memory_bytes among the
 * runs. */
int sorter_runs_rewind(struct sorter_runs *runs, size_t memory_bytes);

/* The caller must know that there is a next record. */
int sorter_runs_next(struct sorter_runs *runs, struct sorted_record *record);

#endif
