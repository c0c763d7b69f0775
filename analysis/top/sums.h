/* The sums behind `top`: a row for each name, or in a tree for each path of names. */
#ifndef ANALYSIS_TOP_SUMS_H
#define ANALYSIS_TOP_SUMS_H

#include "analysis/report/rank_sums.h"
#include "analysis/top/flops.h"
#include "analysis/top/top.h"

struct top_sums {
    int64_t calls, all_calls_ns, min_ns, max_ns;
    int64_t total_ns; /* without the calls that lie in another of the same row */
    int64_t self_ns, gpu_ns, self_gpu_ns, bytes;
    flops_sum flops;
    int64_t ranks, rank_min_ns, rank_max_ns, slowest_rank; /* from top_table_finish() */
};

struct top_row {
    uint32_t name, category; /* among the table's names */
    uint32_t parent, depth;  /* a root has parent 0 and depth 1 */
    uint32_t open;           /* its calls that have begun and not ended */
    struct top_sums sums;
    int64_t against_calls, against_ns;
};

/* How much of a run was summed. */
struct top_extent {
    int64_t ranks, steps; /* the steps of all those ranks together */
};

/* All zeroes is empty. Rows count from 1. */
struct top_table {
    struct string_table names;
    ARRAY(struct top_row) rows;
    struct map row_by_key;
    struct rank_sums ns_by_row;
    size_t ranks; /* of the run at hand */
    struct top_extent against;
    enum top_by by;
    bool is_tree, has_against, failed;
};

/* One call's part of the sums. */
struct top_call {
    int64_t ns, self_ns, gpu_ns, self_gpu_ns, bytes;
    flops_sum flops;
    bool is_only_gpu; /* no call was recorded, but its GPU work was */
};

static inline void top_add_up(int64_t *sum, int64_t more)
{
    if (__builtin_add_overflow(*sum, more, sum))
        *sum = INT64_MAX;
}

void top_table_free(struct top_table *table);

/* Finds or adds a row, and gives 0 when out of memory. Only a tree heeds `parent`, and there the
 * category does not tell rows apart. */
uint32_t top_table_row(struct top_table *table, uint32_t parent, uint32_t name, uint32_t category);

void top_table_add(struct top_table *table, uint32_t row, uint32_t rank,
                   const struct top_call *call);

/* Works out the spread across ranks. */
void top_table_finish(struct top_table *table);

/* Makes the sums so far those to compare against, and starts anew. */
void top_table_restart(struct top_table *table);

#endif
