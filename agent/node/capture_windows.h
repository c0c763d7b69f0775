/* Carries out the collector's captures on this node, and its orders to flush the GPUs. */
#ifndef AGENT_NODE_CAPTURE_WINDOWS_H
#define AGENT_NODE_CAPTURE_WINDOWS_H

#include "agent/drain/flush.h"
#include "agent/uplink/pinger.h"

/* A wait for the GPU records of this node's processes. CUPTI holds back finished work for as long
 * as another kernel in the same buffer is running. */
struct gpu_wait {
    int64_t needed_ns; /* the records of work that began before this are needed */
    int64_t force_ns;  /* when to force them out, which loses the kernels then running */
    int64_t forced_ns; /* when that was done, or 0 */
    bool is_over;
};

/* All zeroes is idle. */
struct capture_windows {
    struct node_capture {
        Ct__Capture wanted;      /* in the collector's times */
        struct ring_order order; /* in ours; a recall's number stays 0 */
        struct gpu_wait gpu;
        bool is_due;
    } current;

    int64_t flush_id; /* of the latest order */
    bool is_flushing;
    struct gpu_wait flush;
};

/* Follows the latest that the collector asked for, and steers the rings. */
void capture_windows_follow(struct capture_windows *captures, const Ct__Capture *latest,
                            struct pinger *pinger, struct flush_queue *queue);

/* Whether detail must not be held back. */
static inline bool capture_windows_are_running(const struct capture_windows *captures)
{
    const struct node_capture *current = &captures->current;

    return current->order.number || (current->wanted.recall && !current->is_due);
}

/* Whether an order's events have all been drained, if the rings have been just now. */
static inline bool capture_windows_are_due(const struct capture_windows *captures)
{
    return captures->current.is_due || (captures->is_flushing && captures->flush.is_over);
}

/* Just after a flush: ends the orders that are due, or all if no process is left. The next batch
 * says so. */
void capture_windows_finish(struct capture_windows *captures, struct flush_queue *queue);

/* Likewise: gives up all that is held back, since a rank has died. */
void capture_windows_recall_all(struct flush_queue *queue);

#endif
