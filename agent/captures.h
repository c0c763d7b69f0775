/* Carries out the collector's captures on this node. */
#ifndef AGENT_CAPTURES_H
#define AGENT_CAPTURES_H

#include "agent/outbox.h"
#include "agent/pinger.h"

/* All zeroes is idle. */
struct captures {
    Ct__Capture wanted;      /* in the collector's times */
    struct ring_order order; /* in ours */
};

/* Follows the latest that the collector asked for, and steers the rings. */
void captures_follow(struct captures *captures, const Ct__Capture *latest, struct pinger *pinger,
                     struct outbox *outbox);

/* Whether detail must not be held back. */
static inline bool captures_are_running(const struct captures *captures)
{
    return captures->order.number;
}

/* Whether the capture's events have all been drained, if the rings have been just now. */
bool captures_are_due(const struct captures *captures, const struct rings *rings);

/* Just after a flush: ends the capture, if there is one. The next batch says so. */
void captures_finish(struct captures *captures, struct outbox *outbox);

/* Likewise: gives up all that is held back, since a rank has died. */
void captures_recall_all(struct outbox *outbox);

#endif
