/* Moves a node's events from its rings, through a batch, into its spool. The agent can be killed at
 * any point, and its successor neither loses nor duplicates an event (see ring_reader.h and
 * journal.h). Only the agent's main thread calls these functions. */
#ifndef AGENT_DRAIN_FLUSH_H
#define AGENT_DRAIN_FLUSH_H

#include "agent/drain/journal.h"
#include "agent/drain/keep_last.h"
#include "agent/drain/ring_set.h"
#include "agent/drain/spool.h"

/* Fill in the first three members of `rings`; everything else starts as zeroes. */
struct flush_queue {
    struct ring_set rings;
    struct journal journal;
    struct batch_builder batch;
    struct keep_last recent;
    struct spool *spool;
    struct buffer packed;
    bool warned_shortened; /* that --keep-last's window was shortened */
};

/* Opens the queue, resuming from whatever an earlier agent left in the journal and the rings'
 * directory. Takes over the descriptor `journal`. Close the queue even if this fails. */
int flush_queue_open(struct flush_queue *queue, const char *job, int journal, struct error *err);

/* Frees the queue, and leaves the rings' directory in place. */
void flush_queue_close(struct flush_queue *queue);

/* Finishes the current batch, appends it to the spool, and frees its space in the rings. With
 * `holds_back`, --keep-last applies. A failure means that events were lost, which the next batch
 * notes. */
int flush_queue_flush(struct flush_queue *queue, Ct__Origin origin, bool holds_back,
                      struct error *err);

/* Call it just after a flush. It spools the held batches that overlap the window, and narrows the
 * window to the time that they cover. The next batch reports any detail that was dropped from
 * it. */
void flush_queue_recall(struct flush_queue *queue, Ct__Window *window);

/* Loads the held batches that an earlier agent left. It skips the one that the agent had just
 * spooled, deleting its file with `remove`, and records the loss if their files have been
 * removed. */
void flush_queue_resume_recent(struct keep_last *recent, const struct journal_page *page,
                               uint64_t spooled, bool remove);

#endif
