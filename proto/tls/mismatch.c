#include "proto/tls/mismatch.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/tls/files.h"
#include "proto/tls/token_certificates.h"

#define IDENTITY_VARIABLES TLS_CERT_VARIABLE " and " TLS_KEY_VARIABLE

#define CONNECT_MS 1000
#define HANDSHAKE_NS (5 * NS_PER_S)

/* An HTTP/2 server begins with a SETTINGS frame. These are that type, and the offset of the type in
 * a frame. */
#define SETTINGS_FRAME 4
#define FRAME_TYPE_AT 3

struct test_handshake {
    int fd;
    SSL *ssl;
    int64_t deadline_ns;
    bool heard;
    bool is_plain, shook_hands, asked_for_certificate, was_refused;
};

static int connect_to(const struct endpoint *server)
{
    int fd = socket(server->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    if (fd < 0 || connect(fd, &server->any, server->size) == 0)
        return fd;
    struct pollfd ready = {.fd = fd, .events = POLLOUT};

    if (errno == EINPROGRESS && poll(&ready, 1, CONNECT_MS) > 0 && ready.revents == POLLOUT)
        return fd;
    close(fd);
    return -1;
}

/* Sends what OpenSSL has written, and feeds it the reply. OpenSSL's own socket I/O is avoided,
 * since it would raise SIGPIPE. */
static bool exchange(struct test_handshake *attempt)
{
    int left_ms = (int)((attempt->deadline_ns - clock_now_ns()) / NS_PER_MS);
    char bytes[4096];
    int size;

    while ((size = BIO_read(SSL_get_wbio(attempt->ssl), bytes, sizeof(bytes))) > 0)
        send(attempt->fd, bytes, (size_t)size, MSG_NOSIGNAL);
    if (left_ms <= 0 ||
        poll(&(struct pollfd){.fd = attempt->fd, .events = POLLIN}, 1, left_ms) <= 0 ||
        (size = (int)recv(attempt->fd, bytes, sizeof(bytes), 0)) <= 0)
        return false;
    if (!attempt->heard)
        attempt->is_plain =
            size > FRAME_TYPE_AT && !bytes[0] && bytes[FRAME_TYPE_AT] == SETTINGS_FRAME;
    attempt->heard = true;
    return BIO_write(SSL_get_rbio(attempt->ssl), bytes, size) == size;
}

/* Called when the server asks for our certificate. Guesses of the token can be tested against it,
 * so an unverified server does not get it. */
static int note_request(SSL *ssl, void *context)
{
    ((struct test_handshake *)context)->asked_for_certificate = true;
    if (SSL_get_verify_result(ssl) != X509_V_OK)
        SSL_certs_clear(ssl);
    return 1;
}

/* In TLS 1.3 a client learns that it was accepted only from the first data that it is sent. */
static bool knows_enough(const struct test_handshake *attempt)
{
    return SSL_is_init_finished(attempt->ssl) && !attempt->asked_for_certificate;
}

static void shake_hands(struct test_handshake *attempt)
{
    char byte;
    int rc;

    SSL_set_bio(attempt->ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_alpn_protos(attempt->ssl, (const unsigned char *)TLS_HTTP2, strlen(TLS_HTTP2));
    SSL_set_cert_cb(attempt->ssl, note_request, attempt);
    SSL_set_connect_state(attempt->ssl);
    do
        rc = SSL_read(attempt->ssl, &byte, 1);
    while (rc <= 0 && SSL_get_error(attempt->ssl, rc) == SSL_ERROR_WANT_READ &&
           !knows_enough(attempt) && exchange(attempt));
    /* Only a TLS alert is a refusal. A server that dies or is overloaded just closes the
     * connection. */
    attempt->was_refused = rc <= 0 &&
                           ERR_GET_REASON(ERR_peek_last_error()) > SSL_AD_REASON_OFFSET &&
                           ERR_GET_LIB(ERR_peek_last_error()) == ERR_LIB_SSL;
    attempt->shook_hands = SSL_get_peer_cert_chain(attempt->ssl);
}

static bool bears_name(X509 *cert, const char *name)
{
    return X509_check_ip_asc(cert, name, 0) == 1 || X509_check_host(cert, name, 0, 0, NULL) == 1;
}

static bool judge_certificate(const struct test_handshake *attempt, const char *name,
                              struct error *why)
{
    long verdict = SSL_get_verify_result(attempt->ssl);

    if (verdict == X509_V_ERR_CERT_HAS_EXPIRED || verdict == X509_V_ERR_CERT_NOT_YET_VALID)
        error_format(why, "its TLS certificate, or the authority's, %s by this host's clock",
                     verdict == X509_V_ERR_CERT_HAS_EXPIRED ? "has expired" : "is not yet valid");
    else if (verdict != X509_V_OK)
        error_format(why,
                     "its TLS certificate is not trusted (%s); set " TLS_CA_VARIABLE
                     " to the authority that signed it",
                     X509_verify_cert_error_string(verdict));
    else if (!bears_name(sk_X509_value(SSL_get_peer_cert_chain(attempt->ssl), 0), name))
        error_format(why,
                     "its TLS certificate is not for the name '%s'; set " TLS_NAME_VARIABLE
                     " to a name in that certificate",
                     name);
    else
        return false;
    return true;
}

static bool judge_own_certificate(const struct test_handshake *attempt,
                                  const struct tls_settings *settings, struct error *why)
{
    if (!attempt->was_refused || !attempt->asked_for_certificate)
        return false;
    if (!settings->cert.data)
        return error_set(
            why, true, "it requires a client certificate for mutual TLS; set " IDENTITY_VARIABLES);
    return error_set(why, true,
                     "it refused this end's TLS certificate, which must be signed by its authority "
                     "and allow client authentication");
}

static int judge_modes(const struct test_handshake *attempt, enum tls_mode own, struct error *why)
{
    bool is_from_token =
        token_certificates_is_issuer(sk_X509_value(SSL_get_peer_cert_chain(attempt->ssl), 0));

    if (!is_from_token && own != TLS_FROM_FILES)
        return error_set(why, -ENOTSUP,
                         "it uses TLS with an authority's certificate, and this end does not; "
                         "set " TLS_CA_VARIABLE "%s",
                         attempt->asked_for_certificate ? ", " IDENTITY_VARIABLES : "");
    if (is_from_token && own == TLS_FROM_FILES)
        return error_set(why, -ENOTSUP,
                         "it does not use TLS with an authority's certificate, and this end does; "
                         "give it " IDENTITY_VARIABLES ", or leave out the TLS settings here");
    return 0;
}

static int judge(const struct test_handshake *attempt, const struct tls_settings *settings,
                 const char *name, struct error *why)
{
    if (attempt->is_plain)
        return error_set(why, -ENOTSUP,
                         "it does not use TLS; upgrade the collector, or if it is new, start it "
                         "without --tls off");
    if (!attempt->shook_hands)
        return 0;
    int rc = judge_modes(attempt, settings->mode, why);

    if (rc < 0)
        return rc;
    if (settings->mode == TLS_FROM_TOKEN) {
        bool is_wrong = attempt->was_refused || SSL_get_verify_result(attempt->ssl) != X509_V_OK;

        return is_wrong ? error_set(why, -EACCES, TOKEN_REFUSAL) : 0;
    }
    if (judge_certificate(attempt, name, why) || judge_own_certificate(attempt, settings, why))
        return -ENOTSUP;
    return 0;
}

int tls_mismatch_find(const struct tls_settings *settings, const struct endpoint *server,
                      const char *name, struct error *why)
{
    /* A collector that requires TLS explains that itself; see plain_refusal.h. */
    if (settings->mode == TLS_OFF)
        return 0;
    struct test_handshake attempt = {.fd = connect_to(server)};

    if (attempt.fd < 0)
        return 0;
    SSL_CTX *context = tls_files_client(settings);
    int rc = 0;

    attempt.deadline_ns = clock_now_ns() + HANDSHAKE_NS;
    ERR_clear_error();
    if (context && (attempt.ssl = SSL_new(context))) {
        shake_hands(&attempt);
        rc = judge(&attempt, settings, name, why);
    }
    SSL_free(attempt.ssl);
    SSL_CTX_free(context);
    ERR_clear_error();
    close(attempt.fd);
    return rc;
}
