/* Goes through each thread's slices in the order of time, finds what lies in what, and sums them
 * into the table. GPU work takes its place where it was launched. */
#ifndef ANALYSIS_TOP_AGGREGATE_H
#define ANALYSIS_TOP_AGGREGATE_H

#include "analysis/top/sums.h"

/* Of pieces with equal times, one of an earlier kind is the outer one. */
enum piece_kind {
    PIECE_PYTHON,
    PIECE_RANGE,
    PIECE_OP,
    PIECE_WORK, /* on a GPU; it has the track and times of its launch */
    PIECE_CALL, /* of CUDA */
};

struct piece {
    int64_t start_ns, end_ns;
    int64_t gpu_ns, device; /* of PIECE_WORK */
    int64_t bytes, flops;   /* the latter may be FLOPS_UNKNOWN */
    uint32_t track;
    uint32_t name, category; /* among the table's names, as is the next */
    uint32_t path;           /* a graph's node, or by line a call stack; or 0 */
    enum piece_kind kind;
    bool is_launched; /* work whose launch is known */
    bool flops_are_partial;
};

struct top_findings {
    flops_sum flops;
    int64_t without_flops; /* matrix products and convolutions */
    int64_t launched, not_launched;
};

/* `pieces` holds nothing but those. The table's `by` must be settled. */
int top_sweep(struct spill_buffer *pieces, struct sorter *sorter, const struct trace *trace,
              const struct top_request *request, struct top_table *table,
              struct top_findings *findings, struct error *err);

#endif
