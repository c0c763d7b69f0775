/* Derives TLS certificates from a token, so that TLS needs no certificate authority. Private to
 * proto/.
 *
 * The collector's key signs the collector's certificate, and clients trust only that key. All
 * clients present the same certificate. It identifies nothing, since gRPC 1.30 uses TLS 1.2, which
 * sends it unencrypted. Jobs are told apart by the pass in each call instead. */
#ifndef PROTO_TLS_TOKEN_CERTIFICATES_H
#define PROTO_TLS_TOKEN_CERTIFICATES_H

#include <openssl/ssl.h>

#include "proto/tls/tls.h"
#include "proto/tls/token.h"

/* All such collectors have this name, so the unencrypted server name (SNI) reveals nothing. */
#define TOKEN_CERTIFICATES_NAME "clustertrace"

/* Fills in the certificates, the key and the name. */
int token_certificates_load(struct tls_settings *settings, const struct token_keys *keys,
                            enum tls_role role, struct error *err);

/* Makes a server require the client certificate that its token, or any of its jobs' tokens, yields.
 * Borrows the keys. */
void token_certificates_demand(SSL_CTX *context, const struct token_keys *keys);

/* Whether a collector's certificate was derived from a token, whichever that was. */
bool token_certificates_is_issuer(const X509 *cert);

#endif
