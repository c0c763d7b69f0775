/* gRPC reports a failed handshake as it does a closed port. This makes a handshake of its own, in
 * which it sends no data, to tell the user why. Private to this folder. */
#ifndef PROTO_TLS_MISMATCH_H
#define PROTO_TLS_MISMATCH_H

#include "base/net/address.h"
#include "proto/tls/tls.h"

/* -EACCES for a server with another token, -ENOTSUP for one that these settings cannot work with
 * otherwise, and 0 if there is no such reason. */
int tls_mismatch_find(const struct tls_settings *settings, const struct endpoint *server,
                      const char *name, struct error *why);

#endif
