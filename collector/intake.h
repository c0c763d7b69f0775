/* The collector's side of the protocol: it welcomes one job's agents, appends their batches to the
 * store, and acknowledges each once it is on the disk. */
#ifndef COLLECTOR_INTAKE_H
#define COLLECTOR_INTAKE_H

#include "collector/ledger.h"
#include "collector/responder.h"
#include "store/batch.h"
#include "store/segment.h"

/* Set the first three; the rest starts as zeroes. */
struct intake {
    const char *token;
    const char *timeline;
    bool runs_launcher;

    struct rpc_server *server;
    struct responder responder;
    struct segment_writer *store;
    struct batch_source source; /* its job is empty until the first greeting */
    struct ledger ledger;
    Ct__Stage stage;
    bool was_pinged;
    int64_t heard_ns;    /* when an agent last was */
    int64_t unsynced_ns; /* since when batches have waited for the disk, or 0 */
    int failure;         /* of the store, after which nothing more is acknowledged */
    struct error failure_text;
};

/* Sets the port of `local` if that is 0. Calls wait until intake_poll(). */
int intake_listen(struct intake *intake, struct endpoint *local, struct error *err);

/* Takes in what the store holds already. `job` is empty if the first greeting is to decide it. */
int intake_open_store(struct intake *intake, const char *store, const char *job, struct error *err);

/* Serves for a short while. Fails if the store cannot be written. */
int intake_poll(struct intake *intake, struct error *err);

/* Secures the store, noting if the ranks that have not ended are lost, and takes no more. */
int intake_end(struct intake *intake, bool gave_up, struct error *err);

/* Lets the waiting agents go. Rank 0's, or else the last to end, gets the lines for the user. */
void intake_announce(struct intake *intake, const char *summary);

void intake_close(struct intake *intake);

#endif
