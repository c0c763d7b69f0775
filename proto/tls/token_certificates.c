#include "proto/tls/token_certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#define AUTHORITY_NAME "clustertrace token"
#define CLIENT_NAME "clustertrace client"

/* Valid at any time, since a node's clock may be wrong. The second is RFC 5280's date for "never
 * expires". */
#define NOT_BEFORE "19000101000000Z"
#define NOT_AFTER "99991231235959Z"

struct certificate_terms {
    const char *subject, *issuer;
    EVP_PKEY *key, *signer;
    int extension;
    const char *extension_value;
};

static bool add_to_name(X509_NAME *name, int field, const char *text)
{
    return X509_NAME_add_entry_by_NID(name, field, MBSTRING_ASC, (const unsigned char *)text, -1,
                                      -1, 0) == 1;
}

static bool fill_and_sign(X509 *cert, const struct certificate_terms *terms)
{
    X509_EXTENSION *extension =
        X509V3_EXT_nconf_nid(NULL, NULL, terms->extension, terms->extension_value);
    X509_NAME *subject = X509_get_subject_name(cert);
    bool is_signed = extension && X509_set_version(cert, 2) &&
                     ASN1_INTEGER_set(X509_get_serialNumber(cert), 1) &&
                     ASN1_TIME_set_string(X509_getm_notBefore(cert), NOT_BEFORE) &&
                     ASN1_TIME_set_string(X509_getm_notAfter(cert), NOT_AFTER) &&
                     add_to_name(X509_get_issuer_name(cert), NID_commonName, terms->issuer) &&
                     add_to_name(subject, NID_commonName, terms->subject) &&
                     X509_set_pubkey(cert, terms->key) && X509_add_ext(cert, extension, -1) &&
                     X509_sign(cert, terms->signer, NULL);

    X509_EXTENSION_free(extension);
    return is_signed;
}

/* Copies the PEM text into `out` if it was written, and frees `text`. */
static bool keep_pem(BIO *text, bool is_written, struct buffer *out)
{
    char *bytes = NULL;

    if (is_written) {
        long size = BIO_get_mem_data(text, &bytes);

        buffer_add(out, bytes, (size_t)size);
        buffer_string(out);
    }
    BIO_free(text);
    return is_written && !out->failed;
}

static bool write_certificate(const struct certificate_terms *terms, struct buffer *out)
{
    BIO *text = BIO_new(BIO_s_mem());
    X509 *cert = X509_new();
    bool is_written = text && cert && terms->key && terms->signer && fill_and_sign(cert, terms) &&
                      PEM_write_bio_X509(text, cert);

    X509_free(cert);
    return keep_pem(text, is_written, out);
}

static bool write_key(EVP_PKEY *key, struct buffer *out)
{
    BIO *text = BIO_new(BIO_s_mem());

    return keep_pem(text, text && PEM_write_bio_PrivateKey(text, key, NULL, NULL, 0, NULL, NULL),
                    out);
}

static EVP_PKEY *make_pair(const struct token_keys *keys, enum tls_role role)
{
    struct token_key private = keys->client;

    if (role != TLS_CLIENT && !token_derive_collector(keys, &private))
        return NULL;
    return EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, private.bytes, TOKEN_KEY_BYTES);
}

/* Writes the client's certificate and its trust anchor. An anchor is a name and a public key, and
 * its own signature is never checked. So the client signs it, since a job's token does not include
 * the collector's private key. */
static bool write_for_client(struct tls_settings *settings, const struct token_keys *keys,
                             EVP_PKEY *own)
{
    EVP_PKEY *collector =
        EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, NULL, keys->collector.bytes, TOKEN_KEY_BYTES);
    const struct certificate_terms anchor = {.subject = AUTHORITY_NAME,
                                             .issuer = AUTHORITY_NAME,
                                             .key = collector,
                                             .signer = own,
                                             .extension = NID_basic_constraints,
                                             .extension_value = "critical,CA:TRUE"};
    const struct certificate_terms client = {.subject = CLIENT_NAME,
                                             .issuer = CLIENT_NAME,
                                             .key = own,
                                             .signer = own,
                                             .extension = NID_ext_key_usage,
                                             .extension_value = "clientAuth"};
    bool is_written =
        write_certificate(&anchor, &settings->ca) && write_certificate(&client, &settings->cert);

    EVP_PKEY_free(collector);
    return is_written;
}

static bool write_for_collector(struct tls_settings *settings, EVP_PKEY *own)
{
    const struct certificate_terms collector = {.subject = TOKEN_CERTIFICATES_NAME,
                                                .issuer = AUTHORITY_NAME,
                                                .key = own,
                                                .signer = own,
                                                .extension = NID_subject_alt_name,
                                                .extension_value = "DNS:" TOKEN_CERTIFICATES_NAME};

    return write_certificate(&collector, &settings->cert);
}

int token_certificates_load(struct tls_settings *settings, const struct token_keys *keys,
                            enum tls_role role, struct error *err)
{
    EVP_PKEY *own = make_pair(keys, role);
    bool is_made = own && write_key(own, &settings->key) &&
                   (role == TLS_CLIENT ? write_for_client(settings, keys, own)
                                       : write_for_collector(settings, own));

    EVP_PKEY_free(own);
    ERR_clear_error();
    settings->name = TOKEN_CERTIFICATES_NAME;
    return is_made ? 0 : error_set(err, -ENOMEM, "cannot make a TLS certificate from the token");
}

static bool has_public_key(const X509 *cert, const EVP_PKEY *wanted)
{
    const EVP_PKEY *shown = X509_get0_pubkey(cert);
    size_t shown_bytes = TOKEN_KEY_BYTES, wanted_bytes = TOKEN_KEY_BYTES;
    struct token_key shown_key, wanted_key;

    return shown && wanted && EVP_PKEY_id(shown) == EVP_PKEY_ED25519 &&
           EVP_PKEY_get_raw_public_key(shown, shown_key.bytes, &shown_bytes) == 1 &&
           EVP_PKEY_get_raw_public_key(wanted, wanted_key.bytes, &wanted_bytes) == 1 &&
           !CRYPTO_memcmp(shown_key.bytes, wanted_key.bytes, TOKEN_KEY_BYTES);
}

/* Checks only the public key. The rest of the handshake proves that the client has the private
 * key. */
static int verify_client(X509_STORE_CTX *store, void *keys)
{
    EVP_PKEY *wanted = make_pair(keys, TLS_CLIENT);
    bool is_right = has_public_key(X509_STORE_CTX_get0_cert(store), wanted);

    EVP_PKEY_free(wanted);
    if (!is_right)
        X509_STORE_CTX_set_error(store, X509_V_ERR_CERT_REJECTED);
    return is_right;
}

void token_certificates_demand(SSL_CTX *context, const struct token_keys *keys)
{
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_cert_verify_callback(context, verify_client, (void *)keys);
}

bool token_certificates_is_issuer(const X509 *cert)
{
    char issuer[sizeof(AUTHORITY_NAME) + 1] = "";

    X509_NAME_get_text_by_NID(X509_get_issuer_name(cert), NID_commonName, issuer, sizeof(issuer));
    return !strcmp(issuer, AUTHORITY_NAME);
}
