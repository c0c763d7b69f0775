/* What the client and the server share of gRPC's C core. Private to this folder. */
#ifndef PROTO_RPC_H
#define PROTO_RPC_H

#include <grpc/byte_buffer.h>
#include <grpc/grpc.h>
#include <grpc/grpc_posix.h>
#include <grpc/support/alloc.h>
#include <grpc/support/time.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif
#include <grpc/grpc_security.h>

#include "proto/message.h"
#include "proto/tls/tls.h"

#define RPC_PASS_KEY "clustertrace-pass"

/* Under this, older releases send the token itself. */
#define RPC_OLD_TOKEN_KEY "authorization"

/* Starts gRPC once. It is never shut down, since that can take longer than a short job. */
void rpc_start(void);

grpc_channel *rpc_create_channel(const char *target, const struct tls_settings *tls,
                                 const grpc_channel_args *args);

/* Takes over a connected socket that carries no TLS. */
void rpc_add_connection(void *server, int fd);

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
