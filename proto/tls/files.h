/* Checks PEM certificates and keys, and builds OpenSSL contexts from them. Private to proto/. */
#ifndef PROTO_TLS_FILES_H
#define PROTO_TLS_FILES_H

#include <openssl/ssl.h>

#include "proto/tls/tls.h"

/* HTTP/2 in ALPN's wire format: the length, then the name. */
#define TLS_HTTP2 "\2h2"

/* Check the CA bundle, and that a certificate is currently valid and matches its key. The error
 * messages name the files that the CLUSTERTRACE_TLS_ variables point to. */
int tls_files_check_authority(const struct buffer *ca, struct error *err);
int tls_files_check_identity(const struct buffer *cert, const struct buffer *key,
                             struct error *err);

/* A client context with the same CA and certificate as gRPC's client, or NULL. Free it with
 * SSL_CTX_free(). */
SSL_CTX *tls_files_client(const struct tls_settings *settings);

/* A server context for gRPC clients. If the settings have a CA, it requires client certificates. */
int tls_files_server(const struct tls_settings *settings, SSL_CTX **out, struct error *err);

#endif
