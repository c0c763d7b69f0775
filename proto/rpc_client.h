/* Calls to a collector. Several threads may use one channel; a stream belongs to one thread.
 *
 * Failures: -EACCES for a wrong token, -EBUSY for a collector that serves another job, -ENOTSUP for
 * another version or for TLS settings that cannot work with it, and others where it cannot be
 * reached. */
#ifndef PROTO_RPC_CLIENT_H
#define PROTO_RPC_CLIENT_H

#include "base/net/address.h"
#include "proto/message.h"

struct rpc_channel;
struct rpc_stream;

/* Connects at the first call. NULL when out of memory. */
struct rpc_channel *rpc_channel_open(const struct endpoint *endpoint, const char *token);
void rpc_channel_close(struct rpc_channel *channel);

/* The caller frees *reply with message_free(). */
int rpc_call(struct rpc_channel *channel, const char *method, const void *request,
             const ProtobufCMessageDescriptor *reply_type, void **reply, int timeout_ms,
             struct error *err);

/* NULL when out of memory. */
struct rpc_stream *rpc_stream_open(struct rpc_channel *channel, const char *method);
void rpc_stream_close(struct rpc_stream *stream);

/* One message can be on its way at a time. */
bool rpc_stream_can_send(const struct rpc_stream *stream);
void rpc_stream_send(struct rpc_stream *stream, const void *bytes, size_t size_bytes);

/* Waits until something happens or the time is up. Returns 1 with a message in `received`, 0
 * without, and an error once the stream has ended and every message has been returned. */
int rpc_stream_poll(struct rpc_stream *stream, int timeout_ms, struct buffer *received,
                    struct error *err);

/* Makes the current or next poll return. Any thread may call it, until the stream is closed. */
void rpc_stream_wake(struct rpc_stream *stream);

#endif
