/* The collector's server: it welcomes agents, and hands their batches to their jobs' runs. */
#ifndef COLLECTOR_INTAKE_H
#define COLLECTOR_INTAKE_H

#include "collector/responder.h"
#include "collector/run.h"

struct archive;

/* Gives the run that is collecting the node's job, whose name has been checked, or says why there
 * is none. -EBUSY sends the agent elsewhere for good, and after -EAGAIN it tries again. */
typedef int intake_router(void *context, const Ct__Greeting *greeting, struct run **out,
                          struct error *err);

/* Set the first group; the rest starts as zeroes. */
struct intake {
    const char *token;
    bool runs_launcher;
    intake_router *route;
    void *context;
    const struct archive *archive; /* of finished jobs, or NULL */
    const struct shard_list *shards;

    ARRAY(struct run *) runs; /* the owner's, oldest first */
    struct rpc_server *server;
    struct responder responder;
    bool was_pinged, said_crowded;
};

/* Sets the port of `local` if that is 0. Calls wait until intake_poll(). */
int intake_listen(struct intake *intake, struct endpoint *local, struct error *err);

/* False while it has no descriptors for another node. Any thread may ask. */
bool intake_can_take_agent(const struct intake *intake);

/* Serves for a short while. */
void intake_poll(struct intake *intake);

/* Serves until the receipts have left, or for a bounded time. */
void intake_flush(struct intake *intake);

/* Close the runs after this. */
void intake_close(struct intake *intake);

#endif
