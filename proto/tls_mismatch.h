/* gRPC reports a failed handshake as it does a closed port. This makes a handshake of its own, in
 * which it sends no data, to tell the user why. Private to this folder. */
#ifndef PROTO_TLS_MISMATCH_H
#define PROTO_TLS_MISMATCH_H

#include "proto/address.h"
#include "proto/tls.h"

/* True, with the reason, if a server listens there that these settings cannot work with. */
bool tls_mismatch_find(const struct tls_settings *settings, const struct endpoint *server,
                       const char *name, struct error *why);

#endif
