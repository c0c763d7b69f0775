/* Explains a failed TLS connection. gRPC reports a failed handshake just like a closed port, so
 * this module makes a handshake of its own, sending no data, to find the cause. Private to
 * proto/. */
#ifndef PROTO_TLS_MISMATCH_H
#define PROTO_TLS_MISMATCH_H

#include "base/net/address.h"
#include "proto/tls/tls.h"

/* Returns -EACCES if the server has another token, -ENOTSUP if its TLS settings are incompatible in
 * another way, and 0 if TLS is not the problem. `name` is the name that its certificate must have.
 * Blocks for up to six seconds. */
int tls_mismatch_find(const struct tls_settings *settings, const struct endpoint *server,
                      const char *name, struct error *why);

#endif
