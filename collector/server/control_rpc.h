/* Answers the calls of the user's commands. Each is a handler whose context is the intake. */
#ifndef COLLECTOR_SERVER_CONTROL_RPC_H
#define COLLECTOR_SERVER_CONTROL_RPC_H

#include "proto/rpc_server.h"

typedef int control_rpc_handler(void *context, struct rpc_peer *peer, const struct buffer *message,
                                struct error *err);

control_rpc_handler control_start_capture, control_follow_capture, control_flush_gpus,
    control_fetch, control_status, control_shards;

#endif
