/* The way of a node's events from its rings into its spool. An agent can be killed at any point of
 * it, and the next one loses nothing and doubles nothing. */
#ifndef AGENT_OUTBOX_H
#define AGENT_OUTBOX_H

#include "agent/journal.h"
#include "agent/recent.h"
#include "agent/rings.h"
#include "agent/spool.h"

/* Fill in the first three of `rings`; the rest starts as zeroes. */
struct outbox {
    struct rings rings;
    struct journal journal;
    struct draft_batch draft;
    struct recent recent;
    struct spool *spool;
    struct buffer batch;
    bool said_shortened; /* of --keep-last */
};

/* Takes up what an earlier agent has left in the rings' directory and in the journal, whose
 * descriptor is taken over. Close it even if this fails. */
int outbox_open(struct outbox *outbox, const char *job, int journal, struct error *err);

/* Leaves that directory as it is. */
void outbox_close(struct outbox *outbox);

/* Finishes the draft into the spool. With `holds_back`, --keep-last applies. A failure has lost
 * events, which the next batch notes. */
int outbox_flush(struct outbox *outbox, Ct__Origin origin, bool holds_back, struct error *err);

/* Just after a flush: spools the held batches of this time, and narrows it to what they cover.
 * The next batch counts what had to be dropped of it. */
void outbox_recall(struct outbox *outbox, Ct__Window *window);

/* Of held batches that an earlier agent left: drops the one that it had just spooled, and notes
 * any that have been removed. */
void outbox_resume_recent(struct recent *recent, const struct journal_page *page, uint64_t spooled,
                          bool remove);

#endif
