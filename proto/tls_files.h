/* Reads certificates and keys, to say what gRPC would refuse in silence. Private to this folder. */
#ifndef PROTO_TLS_FILES_H
#define PROTO_TLS_FILES_H

#include <openssl/ssl.h>

#include "proto/tls.h"

/* The messages name the files that the variables give. */
int tls_files_check_authority(const struct buffer *ca, struct error *err);
int tls_files_check_identity(const struct buffer *cert, const struct buffer *key,
                             struct error *err);

/* A client that trusts and shows what gRPC's would, or NULL. Free it with SSL_CTX_free(). */
SSL_CTX *tls_files_client(const struct tls_settings *settings);

#endif
