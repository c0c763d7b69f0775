/* The gRPC client, for calls to a collector. Several threads may share a channel; a stream belongs
 * to one thread. TLS is set up as proto/tls/tls.h describes.
 *
 * Calls fail with -EACCES for a wrong token, -EBUSY if the collector serves another job, -ENOTSUP
 * for an incompatible version or TLS settings, and other codes if it cannot be reached. Messages
 * refer to the collector as "it", so the caller should name it. */
#ifndef PROTO_RPC_CLIENT_H
#define PROTO_RPC_CLIENT_H

#include "base/net/address.h"
#include "proto/message.h"

struct rpc_channel;
struct rpc_stream;

/* Creates a channel, which connects at the first call. Bad TLS settings are reported by that call
 * too. NULL when out of memory. */
struct rpc_channel *rpc_channel_open(const struct endpoint *endpoint, const char *token);
void rpc_channel_close(struct rpc_channel *channel);

/* Makes one blocking call. The caller frees *reply with message_free(). */
int rpc_call(struct rpc_channel *channel, const char *method, const void *request,
             const ProtobufCMessageDescriptor *reply_type, void **reply, int timeout_ms,
             struct error *err);

/* Starts a bidirectional streaming call. Close it before its channel. NULL when out of memory. */
struct rpc_stream *rpc_stream_open(struct rpc_channel *channel, const char *method);
void rpc_stream_close(struct rpc_stream *stream);

/* Only one message can be in flight, so check this before each rpc_stream_send(). */
bool rpc_stream_can_send(const struct rpc_stream *stream);
void rpc_stream_send(struct rpc_stream *stream, const void *bytes, size_t size_bytes);

/* Waits up to timeout_ms for an event. Returns 1 with a message in `received`, or 0 without one.
 * Once the stream has ended and every message has been returned, it returns an error. */
int rpc_stream_poll(struct rpc_stream *stream, int timeout_ms, struct buffer *received,
                    struct error *err);

/* Makes the current or next poll return. Any thread may call it, until the stream is closed. */
void rpc_stream_wake(struct rpc_stream *stream);

#endif
