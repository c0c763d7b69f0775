/* Handles the agents' calls: greetings, uploads of batches, and clock pings over gRPC. */
#ifndef COLLECTOR_SERVER_AGENT_RPC_H
#define COLLECTOR_SERVER_AGENT_RPC_H

#include "collector/server/server.h"

/* Every method of the server, with those of control_rpc.h. Their context is the struct server. */
extern const struct rpc_method agent_rpc_methods[];

/* Logs an error, once, if the server has too few file descriptors left for another node. */
void agent_rpc_warn_if_crowded(struct server *server);

#endif
