/* Carries out two kinds of request from the collector on this node. A capture either has the ranks
 * record during a window of time, or recalls the detail that --keep-last has held back. A GPU flush
 * forces out the records that CUPTI still holds. Only the node agent's main thread calls these
 * functions. */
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
        Ct__Capture wanted;      /* the request, on the collector's clock */
        struct ring_order order; /* its window on our clock; `number` stays 0 for a recall */
        struct gpu_wait gpu;
        bool is_due;
    } current;

    int64_t flush_id; /* of the latest GPU flush */
    bool is_flushing;
    struct gpu_wait flush;
};

/* Call it on every round with the collector's latest request. It starts new captures and flushes,
 * and passes the window to the rings. */
void capture_windows_follow(struct capture_windows *captures, const Ct__Capture *latest,
                            struct pinger *pinger, struct flush_queue *queue);

/* Whether a capture is in progress, during which --keep-last must not hold detail back. */
static inline bool capture_windows_are_running(const struct capture_windows *captures)
{
    const struct node_capture *current = &captures->current;

    return current->order.number || (current->wanted.recall && !current->is_due);
}

/* Whether the rings hold all the events of a capture or a flush, so that one more drain completes
 * it. */
static inline bool capture_windows_are_due(const struct capture_windows *captures)
{
    return captures->current.is_due || (captures->is_flushing && captures->flush.is_over);
}

/* Call it just after flush_queue_flush(). It completes the requests that are due, and a capture
 * that has no live process left. The next batch reports that to the collector. */
void capture_windows_finish(struct capture_windows *captures, struct flush_queue *queue);

/* Also just after flush_queue_flush(): spools all the detail that is held back, because a rank has
 * died. */
void capture_windows_recall_all(struct flush_queue *queue);

#endif
