/* The collector's server: it welcomes agents, and hands their batches to their jobs' runs. */
#ifndef COLLECTOR_SERVER_AGENT_RPC_H
#define COLLECTOR_SERVER_AGENT_RPC_H

#include "collector/job/job.h"
#include "collector/server/ping_server.h"

struct retention;

/* Gives the run that is collecting the node's job, whose name has been checked, or says why there
 * is none. -EBUSY sends the agent elsewhere for good, and after -EAGAIN it tries again. */
typedef int agent_rpc_router(void *context, const Ct__Greeting *greeting, struct run **out,
                             struct error *err);

/* Set the first group; the rest starts as zeroes. */
struct agent_rpc {
    const char *token;
    bool runs_launcher;
    agent_rpc_router *route;
    void *context;
    const struct retention *archive; /* of finished jobs, or NULL */
    const struct shard_list *shards;

    ARRAY(struct run *) runs; /* the owner's, oldest first */
    struct rpc_server *server;
    struct ping_server responder;
    bool was_pinged, said_crowded;
};

/* Sets the port of `local` if that is 0. Calls wait until agent_rpc_poll(). */
int agent_rpc_listen(struct agent_rpc *intake, struct endpoint *local, struct error *err);

/* False while it has no descriptors for another node. Any thread may ask. */
bool agent_rpc_can_take_agent(const struct agent_rpc *intake);

/* Serves for a short while. */
void agent_rpc_poll(struct agent_rpc *intake);

/* Serves until the receipts have left, or for a bounded time. */
void agent_rpc_flush(struct agent_rpc *intake);

/* Close the runs after this. */
void agent_rpc_close(struct agent_rpc *intake);

#endif
