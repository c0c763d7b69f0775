/* A gRPC server on one thread: handlers run inside rpc_server_poll(). A call that does not come
 * from the token, or from a job's token, is refused before any of its messages is read. */
#ifndef PROTO_RPC_SERVER_H
#define PROTO_RPC_SERVER_H

#include "base/net/address.h"
#include "proto/message.h"

struct rpc_server;

/* One call in progress. */
struct rpc_peer;

struct rpc_method {
    const char *name; /* NULL ends a table */
    bool streams;     /* otherwise the call ends after its first message has been handled */

    /* An error ends the call, and reaches the client with its message. */
    int (*on_message)(void *context, struct rpc_peer *peer, const struct buffer *message,
                      struct error *err);

    /* Optional. The peer is freed afterwards. */
    void (*on_close)(void *context, struct rpc_peer *peer);
};

/* Why a call that streams is refused while there is no room. */
#define RPC_SERVER_FULL "it has no descriptors for another node"

/* Sets the port of `local` if that is 0. -EADDRINUSE if it is taken. Borrows all its arguments. */
int rpc_server_open(struct endpoint *local, const char *token, const struct rpc_method *methods,
                    void *context, struct rpc_server **out, struct error *err);

/* Cancels the calls that remain after a moment. Takes a bounded time. */
void rpc_server_close(struct rpc_server *server);

/* Whether there are descriptors for one more call that streams. Any thread may ask. */
bool rpc_server_has_room(const struct rpc_server *server);

/* Handles one event. False if none came in time. */
bool rpc_server_poll(struct rpc_server *server, int timeout_ms);

/* Polls until everything has been sent, or the time is up. */
void rpc_server_flush(struct rpc_server *server, int timeout_ms);

/* If an earlier message is still on its way, only the latest of those after it follows. */
void rpc_peer_send(struct rpc_peer *peer, const void *message);

/* Whether the last message still waits behind another, so that the next would replace it. */
bool rpc_peer_is_behind(const struct rpc_peer *peer);

/* Ends the call, after what has been sent. */
void rpc_peer_finish(struct rpc_peer *peer, int rc, const char *message);

/* The only job that the caller's token is for, or "" for the collector's own token. */
const char *rpc_peer_job(const struct rpc_peer *peer);

/* A pointer of the handlers' own. */
void **rpc_peer_data(struct rpc_peer *peer);

#endif
