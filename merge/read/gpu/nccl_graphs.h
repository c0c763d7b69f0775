/* Finds the replays that NCCL does not report: those that use no network, and broadcasts.
 *
 * Each group of calls that is captured becomes one kernel of a graph, and CUDA numbers graphs and
 * their nodes in order. So if a process has replayed exactly as many of NCCL's nodes as it has
 * captured groups, and no kernel is missing, the nth run of a node is the nth replay of its group.
 */
#ifndef MERGE_READ_GPU_NCCL_GRAPHS_H
#define MERGE_READ_GPU_NCCL_GRAPHS_H

#include "merge/trace.h"

/* All zeroes is empty. */
struct nccl_graphs {
    ARRAY(struct nccl_capture) captures;
    ARRAY(struct nccl_node) nodes;
    ARRAY(int64_t) words; /* the captures' events, packed */
    struct map node_by_key;
    struct map reported; /* the captured collectives of which NCCL has reported a replay */
    /* By rank: 1 for each capture window and 2 for any other gap. Above 1, it may lack kernels. */
    struct map gaps;
};

void nccl_graphs_free(struct nccl_graphs *graphs);

/* Takes NCCL's events and kernels, and the tracer's own events. False when out of memory. */
bool nccl_graphs_learn(struct nccl_graphs *graphs, const struct trace *trace,
                       const struct event *event);

/* Notes the collectives whose replays cannot be found. */
void nccl_graphs_settle(struct nccl_graphs *graphs, struct trace *trace);

struct nccl_replay {
    const struct nccl_graphs *graphs;
    size_t next, end;
    int64_t seq;
};

/* After that, takes each of a process's kernels in the order in which they ran. The second gives
 * each unreported collective of the kernel, as if it had been enqueued. */
struct nccl_replay nccl_graphs_replay(struct nccl_graphs *graphs, const struct trace *trace,
                                      const struct event *kernel);
bool nccl_graphs_next_call(struct nccl_replay *replay, struct event *call);

#endif
