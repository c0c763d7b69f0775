/* Handles the calls of the user's commands (status, capture, download and hang) and of other
 * shards. Each handler's context is the struct server, and each checks what the caller's token may
 * reach. */
#ifndef COLLECTOR_SERVER_CONTROL_RPC_H
#define COLLECTOR_SERVER_CONTROL_RPC_H

#include "proto/rpc_server.h"

typedef int control_rpc_handler(void *context, struct rpc_peer *peer, const struct buffer *message,
                                struct error *err);

/* Defines a handler that decodes the request and passes it to `handle`. */
#define CONTROL_RPC_HANDLER(name, descriptor, handle)                                \
    int name(void *context, struct rpc_peer *peer, const struct buffer *message,     \
             struct error *err)                                                      \
    {                                                                                \
        void *request = message_unpack(&(descriptor), message->data, message->size); \
        int rc = request ? handle(context, peer, request, err)                       \
                         : error_set(err, -EINVAL, "the request is malformed");      \
        message_free(request);                                                       \
        return rc;                                                                   \
    }

control_rpc_handler control_start_capture, control_follow_capture, control_flush_gpus,
    control_fetch, control_status, control_shards;

#endif
