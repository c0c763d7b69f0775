/* The table behind `top`: a row of sums for each name, or in a tree for each path of names. Not
 * thread-safe. Running out of memory sets `failed`. */
#ifndef ANALYSIS_TOP_SUMS_H
#define ANALYSIS_TOP_SUMS_H

#include "analysis/report/rank_sums.h"
#include "analysis/top/flops.h"
#include "analysis/top/top.h"

struct top_sums {
    int64_t calls, all_calls_ns, min_ns, max_ns;
    int64_t total_ns; /* without recursive calls, which lie inside another of the same row */
    int64_t self_ns, gpu_ns, self_gpu_ns, bytes;
    flops_sum flops;
    int64_t ranks, rank_min_ns, rank_max_ns, slowest_rank; /* from top_table_finish() */
};

struct top_row {
    uint32_t name, category; /* ids in the table's names */
    uint32_t parent, depth;  /* a root has parent 0 and depth 1 */
    uint32_t open;           /* how many of its calls are open in the sweep */
    struct top_sums sums;
    int64_t against_calls, against_ns; /* in the run that is compared with */
};

/* The size of a run. */
struct top_extent {
    int64_t ranks, steps; /* steps are summed over the ranks */
};

/* All zeroes is empty. Rows count from 1. */
struct top_table {
    struct string_table names;
    ARRAY(struct top_row) rows;
    struct map row_by_key;
    struct rank_sums ns_by_row;
    size_t ranks; /* of the current run */
    struct top_extent against;
    enum top_by by;
    bool uses_samples; /* the current run has samples of Python stacks, and no timed lines */
    bool is_tree, has_against, failed;
};

/* What one call adds to a row. */
struct top_call {
    int64_t ns, self_ns, gpu_ns, self_gpu_ns, bytes;
    flops_sum flops;
    bool is_only_gpu; /* no call was recorded, but its GPU work was */
};

/* Adds without overflow. */
static inline void top_add_up(int64_t *sum, int64_t more)
{
    if (__builtin_add_overflow(*sum, more, sum))
        *sum = INT64_MAX;
}

void top_table_free(struct top_table *table);

/* Finds or adds a row. Returns 0 when out of memory. In a tree, rows are keyed by parent and name,
 * and otherwise by category and name. */
uint32_t top_table_row(struct top_table *table, uint32_t parent, uint32_t name, uint32_t category);

/* Does nothing for row 0. */
void top_table_add(struct top_table *table, uint32_t row, uint32_t rank,
                   const struct top_call *call);

/* Computes each row's spread across ranks. */
void top_table_finish(struct top_table *table);

/* Keeps the current sums as the run to compare with, and clears them for the next run. */
void top_table_restart(struct top_table *table);

#endif
