/* Helpers over gRPC's C core that the client and the server share, including the differences
 * between gRPC versions. Private to proto/. */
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

/* The metadata key of the credential that every call carries; see token_make_pass(). */
#define RPC_PASS_KEY "clustertrace-pass"

/* Older releases send the token itself under this key. It is recognised only to explain the
 * refusal. */
#define RPC_OLD_TOKEN_KEY "authorization"

/* Starts gRPC once. It is never shut down, since that can take longer than a short job. */
void rpc_start(void);

grpc_channel *rpc_create_channel(const char *target, const struct tls_settings *tls,
                                 const grpc_channel_args *args);

/* Hands a connected, unencrypted socket to a grpc_server, which takes ownership of it. */
void rpc_add_connection(void *server, int fd);

/* The deadline timeout_ms from now; none if that is negative. */
gpr_timespec rpc_deadline(int timeout_ms);
grpc_arg rpc_integer(const char *key, int value);

/* Copies bytes into a gRPC buffer, which the caller destroys. */
grpc_byte_buffer *rpc_wrap(const void *bytes, size_t size_bytes);

/* Serialises a message into a gRPC buffer. NULL when out of memory. */
grpc_byte_buffer *rpc_pack(const void *message);

/* Copies a gRPC buffer into `out`, replacing its contents, and destroys the buffer. */
bool rpc_unwrap(grpc_byte_buffer *received, struct buffer *out);

/* Convert between our negative errno values and gRPC's statuses. */
grpc_status_code rpc_status_of(int rc);
int rpc_code_of(grpc_status_code status);

/* Waits for the events that are still due, then destroys the queue. */
void rpc_destroy_queue(grpc_completion_queue *queue);

#endif
