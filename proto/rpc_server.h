/* A single-threaded gRPC server: handlers run inside rpc_server_poll(). A call is refused, before
 * any of its messages is read, unless its credential derives from the collector's token or from a
 * job's token. Accepting connections and TLS run on another thread; see proto/tls/listener.h. */
#ifndef PROTO_RPC_SERVER_H
#define PROTO_RPC_SERVER_H

#include "base/net/address.h"
#include "proto/message.h"

struct rpc_server;

/* One call in progress. The server owns it. */
struct rpc_peer;

struct rpc_method {
    const char *name; /* NULL ends a table */
    bool streams;     /* otherwise the call ends after its first message has been handled */

    /* Handles one message. An error ends the call, and its text is sent to the client. */
    int (*on_message)(void *context, struct rpc_peer *peer, const struct buffer *message,
                      struct error *err);

    /* Optional. Called when the call has ended, just before the peer is freed. */
    void (*on_close)(void *context, struct rpc_peer *peer);
};

/* The refusal that a streaming call gets when rpc_server_has_room() is false. */
#define RPC_SERVER_FULL "it has no file descriptors for another node"

/* Starts listening. If the port of `local` is 0, it is set to the one chosen. Fails with
 * -EADDRINUSE if the port is taken. Borrows all its arguments. */
int rpc_server_open(struct endpoint *local, const char *token, const struct rpc_method *methods,
                    void *context, struct rpc_server **out, struct error *err);

/* Gives clients a moment to hang up, and then cancels the remaining calls. Takes a bounded time. */
void rpc_server_close(struct rpc_server *server);

/* Whether there are file descriptors for one more streaming call. Any thread may ask. */
bool rpc_server_has_room(const struct rpc_server *server);

/* Handles one event. False if none came in time. */
bool rpc_server_poll(struct rpc_server *server, int timeout_ms);

/* Polls until everything has been sent, or the time is up. */
void rpc_server_flush(struct rpc_server *server, int timeout_ms);

/* Sends a message without blocking. One message can wait behind the one in flight, and a newer one
 * replaces it. */
void rpc_peer_send(struct rpc_peer *peer, const void *message);

/* Whether a message is waiting, so that the next rpc_peer_send() would replace it. */
bool rpc_peer_is_behind(const struct rpc_peer *peer);

/* Ends the call with this result, after any messages that are waiting. */
void rpc_peer_finish(struct rpc_peer *peer, int rc, const char *message);

/* The job that the caller's token is restricted to, or "" for the collector's own token. */
const char *rpc_peer_job(const struct rpc_peer *peer);

/* A slot in which the handlers may keep a pointer for this call. It starts as NULL. */
void **rpc_peer_data(struct rpc_peer *peer);

#endif
