/* Carries out the collector's captures on this node, and its orders to flush the GPUs. */
#ifndef AGENT_NODE_CAPTURE_WINDOWS_H
#define AGENT_NODE_CAPTURE_WINDOWS_H

#include "agent/drain/flush.h"
#include "agent/node/gpu_wait.h"
#include "agent/uplink/pinger.h"

/* All zeroes is idle. */
struct capture_windows {
    struct capture {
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
                            struct pinger *pinger, struct flush_queue *outbox);

/* Whether detail must not be held back. */
static inline bool capture_windows_are_running(const struct capture_windows *captures)
{
    const struct capture *current = &captures->current;

    return current->order.number || (current->wanted.recall && !current->is_due);
}

/* Whether an order's events have all been drained, if the rings have been just now. */
static inline bool capture_windows_are_due(const struct capture_windows *captures)
{
    return captures->current.is_due || (captures->is_flushing && captures->flush.is_over);
}

/* Just after a flush: ends the orders that are due, or all if no process is left. The next batch
 * says so. */
void capture_windows_finish(struct capture_windows *captures, struct flush_queue *outbox);

/* Likewise: gives up all that is held back, since a rank has died. */
void capture_windows_recall_all(struct flush_queue *outbox);

#endif
