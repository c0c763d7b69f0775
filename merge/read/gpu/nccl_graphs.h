/* Reconstructs the replays of NCCL collectives in CUDA graphs that NCCL does not report: those that
 * use no network, and broadcasts.
 *
 * Each group of calls that is captured becomes one kernel node of a graph, and CUDA numbers graphs
 * and their nodes in order. So if a process has replayed exactly as many NCCL nodes as it captured
 * groups, and none of its kernels is missing, the nth run of a node is the nth replay of its
 * group. */
#ifndef MERGE_READ_GPU_NCCL_GRAPHS_H
#define MERGE_READ_GPU_NCCL_GRAPHS_H

#include "merge/trace.h"

/* Set `trace`; the rest starts as zeroes. */
struct nccl_graphs {
    struct trace *trace;
    ARRAY(struct nccl_capture) captures;
    ARRAY(struct nccl_node) nodes;
    ARRAY(int64_t) words; /* the events of the captured calls, packed */
    struct map node_by_key;
    struct map reported; /* the set of captured collectives for which NCCL has reported a replay */
    /* By rank: 1 for each of our capture windows, plus 2 for each other gap. Above 1, kernels may
     * be missing. */
    struct map gaps;
};

void nccl_graphs_free(struct nccl_graphs *graphs);

/* Must see NCCL's events and kernels, and those of CATEGORY_TRACER. Returns false when out of
 * memory. */
bool nccl_graphs_learn(struct nccl_graphs *graphs, const struct event *event);

/* After all of those: assigns the captured calls to nodes, and adds a note if some replays cannot
 * be found. */
void nccl_graphs_settle(struct nccl_graphs *graphs);

struct nccl_replay {
    const struct nccl_graphs *graphs;
    size_t next, end;
    int64_t seq;
};

/* After that, call the first for each of a process's NCCL kernels, in the order in which they ran.
 * The second then gives each unreported collective of that kernel as an enqueue event, and returns
 * false after the last. */
struct nccl_replay nccl_graphs_replay(struct nccl_graphs *graphs, const struct event *kernel);
bool nccl_graphs_next_call(struct nccl_replay *replay, struct event *call);

#endif
