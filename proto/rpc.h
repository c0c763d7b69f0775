/* What the client and the server share of gRPC's C core. Private to this folder. */
#ifndef PROTO_RPC_H
#define PROTO_RPC_H

#include <grpc/byte_buffer.h>
#include <grpc/grpc.h>
#include <grpc/support/alloc.h>
#include <grpc/support/time.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif
#include <grpc/grpc_security.h>

#include "proto/message.h"
#include "proto/tls.h"

#define RPC_TOKEN_KEY "authorization"
#define RPC_TOKEN_PREFIX "Bearer "

/* Starts gRPC once. It is never shut down, since that can take longer than a short job. */
void rpc_start(void);

/* The second returns the port, or 0. */
grpc_channel *rpc_create_channel(const char *target, const struct tls_settings *tls,
                                 const grpc_channel_args *args);
int rpc_add_port(grpc_server *server, const char *address, const struct tls_settings *tls);

gpr_timespec rpc_deadline(int timeout_ms);
grpc_arg rpc_integer(const char *key, int value);

grpc_byte_buffer *rpc_wrap(const void *bytes, size_t size_bytes);

/* NULL when out of memory. */
grpc_byte_buffer *rpc_pack(const void *message);

/* Replaces the contents of `out` and destroys `received`. */
bool rpc_unwrap(grpc_byte_buffer *received, struct buffer *out);

/* Between our negative errno values and gRPC's statuses. */
grpc_status_code rpc_status_of(int rc);
int rpc_code_of(grpc_status_code status);

/* Waits for the events that are still due, then destroys the queue. */
void rpc_destroy_queue(grpc_completion_queue *queue);

#endif
