/* Certificates made from a token, for TLS without an authority.
 *
 * The collector's key signs the collector's certificate, and a client trusts that key alone. All
 * clients show the same certificate, which names nothing, since the TLS 1.2 of gRPC 1.30 sends it
 * in the clear. It is the pass in each call that tells their jobs apart. */
#ifndef PROTO_TLS_TOKEN_CERTIFICATES_H
#define PROTO_TLS_TOKEN_CERTIFICATES_H

#include <openssl/ssl.h>

#include "proto/tls/tls.h"
#include "proto/tls/token.h"

/* Every such collector bears this name, so the one that a client asks for in the clear tells
 * nothing. */
#define TOKEN_CERTIFICATES_NAME "clustertrace"

/* Fills in the certificates, the key and the name. */
int token_certificates_load(struct tls_settings *settings, const struct token_keys *keys,
                            enum tls_role role, struct error *err);

/* Has a server demand a certificate from its token, or from one of its jobs'. Borrows the keys. */
void token_certificates_demand(SSL_CTX *context, const struct token_keys *keys);

/* Whether a collector's certificate was made from some token. */
bool token_certificates_is_issuer(const X509 *cert);

#endif
