/* Sums slices into the table of `top`. It sweeps each thread's slices in order of time with a stack
 * of the open ones, which gives their nesting and so their self times. GPU work is placed where it
 * was launched, so it counts towards the operations and ranges around that call. */
#ifndef ANALYSIS_TOP_AGGREGATE_H
#define ANALYSIS_TOP_AGGREGATE_H

#include "analysis/top/sums.h"

/* Of two items with equal times, the one whose kind comes first is the outer one. */
enum top_item_kind {
    ITEM_PYTHON,
    ITEM_RANGE,
    ITEM_OP,
    ITEM_WORK,   /* GPU work; it has the track and times of its launch */
    ITEM_CALL,   /* a CUDA call */
    ITEM_SAMPLE, /* of a Python stack, which is its path */
};

/* What `top` keeps of one event. */
struct top_item {
    int64_t start_ns, end_ns;
    int64_t gpu_ns, device; /* only for ITEM_WORK */
    int64_t bytes, flops;   /* flops may be FLOPS_UNKNOWN */
    uint32_t track;
    uint32_t name, category; /* ids in the table's names, as is `path` */
    uint32_t path;           /* its graph node, or by line its call stack; or 0 */
    enum top_item_kind kind;
    bool is_launched;       /* it is GPU work whose launch was recorded */
    bool flops_are_partial; /* the operations inside add their FLOPs to its own */
};

struct top_totals {
    flops_sum flops;
    int64_t without_flops;          /* matrix products and convolutions whose FLOPs are unknown */
    int64_t launched, not_launched; /* GPU work with and without a recorded launch */
};

/* `items` is an array of struct top_item, and `sorter` is empty scratch space. The table's `by`
 * must not be TOP_BY_AUTO. */
int top_aggregate(struct spill_buffer *items, struct sorter *sorter, const struct trace *trace,
                  const struct top_request *request, struct top_table *table,
                  struct top_totals *totals, struct error *err);

#endif
