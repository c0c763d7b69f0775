/* For the sorter: sorted runs in a temporary file, and their merging. Functions that can fail
 * return 0 or a positive errno. */
#ifndef MERGE_SORT_SORTER_RUNS_H
#define MERGE_SORT_SORTER_RUNS_H

#include "base/array.h"
#include "merge/sort/sorter_memory.h"

/* Set `fd`; the rest starts as zeroes. */
struct sorter_runs {
    int fd;
    int64_t file_bytes;
    size_t max_record_bytes;
    ARRAY(struct sorter_run) all;

    char *memory; /* for reading */
    size_t window_bytes;
    struct sorter_head *first; /* of the run that gave the last record, and usually the next */
    struct sorter_head **heap; /* the others that have records left, smallest first */
    size_t heap_count;
};

/* Closes the file too. */
void sorter_runs_free(struct sorter_runs *runs);

int sorter_runs_add(struct sorter_runs *runs, const struct sorter_entry *sorted, size_t count,
                    const char *data);

/* Ends the adding. The first call shares memory_bytes among the runs. */
int sorter_runs_rewind(struct sorter_runs *runs, size_t memory_bytes);

/* There must be a next record. */
int sorter_runs_next(struct sorter_runs *runs, struct sorted_record *record);

#endif
