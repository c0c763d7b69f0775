/* The node agent's upload thread. It finds the collector, streams the spool to it, and reconnects
 * as needed. The agent's main thread calls these functions, and none but uplink_stop() waits for
 * the network. */
#ifndef AGENT_UPLINK_UPLINK_H
#define AGENT_UPLINK_UPLINK_H

#include "agent/drain/spool.h"
#include "agent/uplink/pinger.h"

struct uplink;

/* A snapshot of the upload, and of what the collector last said. */
struct uplink_status {
    bool connected;
    bool gave_up;        /* no collector will take the remaining batches */
    int64_t progress_ns; /* when the collector last welcomed us or acknowledged a batch */
    uint64_t durable;    /* the last batch that it has stored safely */
    Ct__Stage stage;
    bool is_last, is_quiet; /* as in the last acknowledgement */
    int timelines;          /* how many the collector has written so far */
    bool runs_launcher;
    Ct__Capture capture;  /* the collector's latest request */
    struct path timeline; /* empty until known */
    struct error problem; /* why it is not connected */
};

/* Starts the thread, which waits for uplink_offer(). Borrows the three objects. With `found_before`
 * it never starts a collector. NULL on failure. */
struct uplink *uplink_start(const struct batch_source *source, struct spool *spool,
                            struct pinger *pinger, bool found_before);

/* Stops the thread and frees the uplink. If a collector that was started here has finished, this
 * also waits for it to exit. Returns false if the thread has not ended within wait_ns; it then
 * still uses what it borrowed. */
bool uplink_stop(struct uplink *uplink, int64_t wait_ns);

/* Tells the thread that the spool has grown. */
void uplink_wake(struct uplink *uplink);

/* Says that all commands so far have ended with this batch. If the collector closes the run there,
 * later batches start a new run. */
void uplink_note_idle(struct uplink *uplink, uint64_t number);

/* Passes on a new command's destination and claim. The first destination is used, until one comes
 * that may start a collector. */
void uplink_offer(struct uplink *uplink, const struct destination *destination);

/* Copies the status, and appends to `lines` any messages for the user since the last call. */
void uplink_status(struct uplink *uplink, struct uplink_status *status, struct buffer *lines);

#endif
