#include "proto/tls/files.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <time.h>

/* Without one, OpenSSL would ask the terminal for a passphrase. */
static char no_passphrase[] = "";

static STACK_OF(X509) * read_certificates(const struct buffer *pem)
{
    BIO *source = BIO_new_mem_buf(pem->data, (int)pem->size);
    STACK_OF(X509) *all = sk_X509_new_null();

    for (X509 *next;
         source && all && (next = PEM_read_bio_X509_AUX(source, NULL, NULL, no_passphrase));) {
        if (!sk_X509_push(all, next))
            X509_free(next);
    }
    BIO_free(source);
    ERR_clear_error();
    return all;
}

static EVP_PKEY *read_key(const struct buffer *pem)
{
    BIO *source = BIO_new_mem_buf(pem->data, (int)pem->size);
    EVP_PKEY *key = source ? PEM_read_bio_PrivateKey(source, NULL, NULL, no_passphrase) : NULL;

    BIO_free(source);
    ERR_clear_error();
    return key;
}

static int refuse_contents(const char *variable, const char *wanted, struct error *err)
{
    return error_set(err, -EINVAL, "%s names %s, which holds no %s in PEM form", variable,
                     job_setting(variable), wanted);
}

int tls_files_check_authority(const struct buffer *ca, struct error *err)
{
    STACK_OF(X509) *all = read_certificates(ca);
    int rc = sk_X509_num(all) > 0 ? 0 : refuse_contents(TLS_CA_VARIABLE, "certificate", err);

    sk_X509_pop_free(all, X509_free);
    return rc;
}

static int check_dates(const X509 *cert, struct error *err)
{
    bool early = X509_cmp_current_time(X509_get0_notBefore(cert)) > 0;
    const char *path = job_setting(TLS_CERT_VARIABLE);
    struct tm limit = {0};
    char date[64];

    if (!early && X509_cmp_current_time(X509_get0_notAfter(cert)) > 0)
        return 0;
    ASN1_TIME_to_tm(early ? X509_get0_notBefore(cert) : X509_get0_notAfter(cert), &limit);
    strftime(date, sizeof(date), "%F %R UTC", &limit);
    if (early)
        return error_set(err, -EINVAL,
                         "the TLS certificate %s is not valid before %s; check this host's clock",
                         path, date);
    return error_set(err, -EINVAL, "the TLS certificate %s expired on %s; issue a new one", path,
                     date);
}

int tls_files_check_identity(const struct buffer *cert, const struct buffer *key, struct error *err)
{
    STACK_OF(X509) *chain = read_certificates(cert);
    EVP_PKEY *secret = read_key(key);
    int rc;

    if (sk_X509_num(chain) <= 0)
        rc = refuse_contents(TLS_CERT_VARIABLE, "certificate", err);
    else if (!secret)
        rc = refuse_contents(TLS_KEY_VARIABLE, "private key without a passphrase", err);
    else if (X509_check_private_key(sk_X509_value(chain, 0), secret) != 1)
        rc = error_set(err, -EINVAL, "%s is not the key of the TLS certificate %s",
                       job_setting(TLS_KEY_VARIABLE), job_setting(TLS_CERT_VARIABLE));
    else
        rc = check_dates(sk_X509_value(chain, 0), err);
    ERR_clear_error();
    EVP_PKEY_free(secret);
    sk_X509_pop_free(chain, X509_free);
    return rc;
}

static bool show_identity(SSL_CTX *context, const struct tls_settings *settings)
{
    STACK_OF(X509) *chain = read_certificates(&settings->cert);
    EVP_PKEY *key = read_key(&settings->key);
    X509 *own = sk_X509_shift(chain);
    bool is_taken = own && key && SSL_CTX_use_cert_and_key(context, own, key, chain, 1) == 1;

    X509_free(own);
    EVP_PKEY_free(key);
    sk_X509_pop_free(chain, X509_free);
    return is_taken;
}

static void trust(SSL_CTX *context, const struct buffer *authorities)
{
    STACK_OF(X509) *all = read_certificates(authorities);

    for (int i = 0; i < sk_X509_num(all); i++)
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), sk_X509_value(all, i));
    sk_X509_pop_free(all, X509_free);
}

SSL_CTX *tls_files_client(const struct tls_settings *settings)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());

    if (context && settings->ca.data)
        trust(context, &settings->ca);
    if (context && settings->cert.data)
        show_identity(context, settings);
    return context;
}

/* gRPC clients require the server to select HTTP/2 in ALPN. */
static int choose_http2(SSL *ssl, const unsigned char **chosen, unsigned char *chosen_bytes,
                        const unsigned char *offered, unsigned offered_bytes, void *unused)
{
    (void)ssl;
    (void)unused;
    int outcome = SSL_select_next_proto((unsigned char **)chosen, chosen_bytes,
                                        (const unsigned char *)TLS_HTTP2, strlen(TLS_HTTP2),
                                        offered, offered_bytes);

    return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

int tls_files_server(const struct tls_settings *settings, SSL_CTX **out, struct error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());

    if (!context || !show_identity(context, settings)) {
        const char *reason = ERR_reason_error_string(ERR_get_error());

        SSL_CTX_free(context);
        ERR_clear_error();
        return error_set(err, -EINVAL, "OpenSSL rejects the TLS certificate: %s",
                         reason ? reason : "out of memory");
    }
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_alpn_select_cb(context, choose_http2, NULL);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    /* Sessions are never resumed, so every connection is authenticated in full. */
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    if (settings->ca.data) {
        trust(context, &settings->ca);
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    }
    *out = context;
    return 0;
}
