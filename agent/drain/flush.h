/* The way of a node's events from its rings into its spool. An agent can be killed at any point of
 * it, and the next one loses nothing and doubles nothing. */
#ifndef AGENT_DRAIN_FLUSH_H
#define AGENT_DRAIN_FLUSH_H

#include "agent/drain/journal.h"
#include "agent/drain/keep_last.h"
#include "agent/drain/ring_set.h"
#include "agent/drain/spool.h"

/* Fill in the first three of `rings`; the rest starts as zeroes. */
struct flush_queue {
    struct ring_set rings;
    struct journal journal;
    struct batch_builder batch;
    struct keep_last recent;
    struct spool *spool;
    struct buffer packed;
    bool warned_shortened; /* of --keep-last */
};

/* Takes up what an earlier agent has left in the rings' directory and in the journal, whose
 * descriptor is taken over. Close it even if this fails. */
int flush_queue_open(struct flush_queue *queue, const char *job, int journal, struct error *err);

/* Leaves that directory as it is. */
void flush_queue_close(struct flush_queue *queue);

/* Finishes the draft into the spool. With `holds_back`, --keep-last applies. A failure has lost
 * events, which the next batch notes. */
int flush_queue_flush(struct flush_queue *queue, Ct__Origin origin, bool holds_back,
                      struct error *err);

/* Just after a flush: spools the held batches of this time, and narrows it to what they cover.
 * The next batch counts what had to be dropped of it. */
void flush_queue_recall(struct flush_queue *queue, Ct__Window *window);

/* Of held batches that an earlier agent left: drops the one that it had just spooled, and notes
 * any that have been removed. */
void flush_queue_resume_recent(struct keep_last *recent, const struct journal_page *page,
                               uint64_t spooled, bool remove);

#endif
