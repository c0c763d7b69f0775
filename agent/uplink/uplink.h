/* The thread that finds the collector and streams the spool to it, reconnecting as needed. */
#ifndef AGENT_UPLINK_UPLINK_H
#define AGENT_UPLINK_UPLINK_H

#include "agent/drain/spool.h"
#include "agent/uplink/pinger.h"

#define UPLINK_MAX_STACK_RANKS 64

/* The collector's request for the Python stacks of some ranks. */
struct stack_request {
    uint32_t number; /* 0 if there has been none */
    uint32_t ranks[UPLINK_MAX_STACK_RANKS];
    size_t count;
};

struct uplink;

struct uplink_status {
    bool connected;
    bool gave_up;        /* no collector will take what is left */
    int64_t progress_ns; /* when the collector last welcomed us or acknowledged a batch */
    uint64_t durable;    /* the last batch that it has */
    Ct__Stage stage;
    bool is_last, is_quiet; /* as the last receipt said */
    int timelines;          /* finished so far */
    bool runs_launcher;
    Ct__Capture capture; /* the collector's latest requests */
    struct stack_request stacks;
    struct path timeline; /* empty until known */
    struct error problem; /* why it is not connected */
};

/* Borrows all three. It waits for a destination, and with `found_before` starts no collector. NULL
 * on failure. */
struct uplink *uplink_start(const struct batch_source *source, struct spool *spool,
                            struct pinger *pinger, bool found_before);

/* If the collector has finished and was started here, this also waits for it to exit. Returns false
 * if the thread has not ended in time: it then still borrows what it was given. */
bool uplink_stop(struct uplink *uplink, int64_t wait_ns);

/* Tells it that the spool has grown. */
void uplink_wake(struct uplink *uplink);

/* The batch with this number ends all commands so far. If the collector closes its run there, later
 * batches start another. */
void uplink_note_idle(struct uplink *uplink, uint64_t number);

/* The first destination holds, until one comes that may start a collector. */
void uplink_offer(struct uplink *uplink, const struct destination *destination);

/* Also appends to `lines` what has come for the user since the last call. */
void uplink_status(struct uplink *uplink, struct uplink_status *status, struct buffer *lines);

#endif
