/* Checks certificates and keys in PEM form, and makes OpenSSL contexts of them. */
#ifndef PROTO_TLS_FILES_H
#define PROTO_TLS_FILES_H

#include <openssl/ssl.h>

#include "proto/tls/tls.h"

/* HTTP/2 in a list of application protocols: its length, then its name. */
#define TLS_HTTP2 "\2h2"

/* The messages name the files that the variables give. */
int tls_files_check_authority(const struct buffer *ca, struct error *err);
int tls_files_check_identity(const struct buffer *cert, const struct buffer *key,
                             struct error *err);

/* A client that trusts and shows what gRPC's would, or NULL. Free it with SSL_CTX_free(). */
SSL_CTX *tls_files_client(const struct tls_settings *settings);

/* A server for gRPC's clients, which demands a certificate of them if there is an authority. */
int tls_files_server(const struct tls_settings *settings, SSL_CTX **out, struct error *err);

#endif
