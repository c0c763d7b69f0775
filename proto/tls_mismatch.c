#include "proto/tls_mismatch.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/array.h"
#include "proto/tls_files.h"

#define IDENTITY_VARIABLES TLS_CERT_VARIABLE " and " TLS_KEY_VARIABLE

#define CONNECT_MS 1000
#define HANDSHAKE_NS (5 * NS_PER_S)

/* The type of the frame with which an HTTP/2 server begins, and its place in the frame. */
#define SETTINGS_FRAME 4
#define FRAME_TYPE_AT 3

struct attempt {
    int fd;
    SSL *ssl;
    int64_t deadline_ns;
    bool heard, timed_out;
    bool is_plain, shook_hands, asked_for_certificate, accepted;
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

/* Sends what OpenSSL has written, and gives it the answer. Its own sockets would raise SIGPIPE. */
static bool exchange(struct attempt *attempt)
{
    int left_ms = (int)((attempt->deadline_ns - clock_now_ns()) / NS_PER_MS);
    char bytes[4096];
    int size;

    while ((size = BIO_read(SSL_get_wbio(attempt->ssl), bytes, sizeof(bytes))) > 0)
        send(attempt->fd, bytes, (size_t)size, MSG_NOSIGNAL);
    attempt->timed_out = left_ms <= 0 || poll(&(struct pollfd){.fd = attempt->fd, .events = POLLIN},
                                              1, left_ms) <= 0;
    if (attempt->timed_out || (size = (int)recv(attempt->fd, bytes, sizeof(bytes), 0)) <= 0)
        return false;
    if (!attempt->heard)
        attempt->is_plain =
            size > FRAME_TYPE_AT && !bytes[0] && bytes[FRAME_TYPE_AT] == SETTINGS_FRAME;
    attempt->heard = true;
    return BIO_write(SSL_get_rbio(attempt->ssl), bytes, size) == size;
}

static int note_request(SSL *ssl, void *context)
{
    (void)ssl;
    ((struct attempt *)context)->asked_for_certificate = true;
    return 1;
}

/* In TLS 1.3 a client learns that it was accepted only from the first data that it is sent. */
static bool knows_enough(const struct attempt *attempt)
{
    return SSL_is_init_finished(attempt->ssl) && !attempt->asked_for_certificate;
}

static void shake_hands(struct attempt *attempt)
{
    char byte;
    int rc;

    SSL_set_bio(attempt->ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_alpn_protos(attempt->ssl, (const unsigned char *)"\2h2", 3);
    SSL_set_cert_cb(attempt->ssl, note_request, attempt);
    SSL_set_connect_state(attempt->ssl);
    do
        rc = SSL_read(attempt->ssl, &byte, 1);
    while (rc <= 0 && SSL_get_error(attempt->ssl, rc) == SSL_ERROR_WANT_READ &&
           !knows_enough(attempt) && exchange(attempt));
    attempt->accepted = rc > 0;
    attempt->shook_hands = SSL_get_peer_cert_chain(attempt->ssl);
}

static bool bears_name(X509 *cert, const char *name)
{
    return X509_check_ip_asc(cert, name, 0) == 1 || X509_check_host(cert, name, 0, 0, NULL) == 1;
}

static bool judge_certificate(const struct attempt *attempt, const char *name, struct error *why)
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
                     " to a name that it bears",
                     name);
    else
        return false;
    return true;
}

static bool judge_own_certificate(const struct attempt *attempt,
                                  const struct tls_settings *settings, struct error *why)
{
    if (attempt->accepted || attempt->timed_out || !attempt->asked_for_certificate)
        return false;
    if (!settings->cert.data)
        return error_set(why, true,
                         "it demands a client certificate for mutual TLS; set " IDENTITY_VARIABLES);
    return error_set(why, true,
                     "it refused this end's TLS certificate, which must be signed by its authority "
                     "and allow client authentication");
}

static bool judge(const struct attempt *attempt, const struct tls_settings *settings,
                  const char *name, struct error *why)
{
    if (settings->enabled && attempt->is_plain)
        return error_set(
            why, true, "it does not use TLS, which is required here; give it " IDENTITY_VARIABLES);
    if (!attempt->shook_hands)
        return false;
    if (!settings->enabled)
        return error_set(why, true, "it uses TLS, and this end does not; set " TLS_CA_VARIABLE "%s",
                         attempt->asked_for_certificate ? ", " IDENTITY_VARIABLES : "");
    return judge_certificate(attempt, name, why) || judge_own_certificate(attempt, settings, why);
}

static bool try_once(const struct tls_settings *settings, const struct endpoint *server,
                     const char *name, struct error *why)
{
    struct attempt attempt = {.fd = connect_to(server)};
    SSL_CTX *context = attempt.fd >= 0 ? tls_files_client(settings) : NULL;
    bool found = false;

    attempt.deadline_ns = clock_now_ns() + HANDSHAKE_NS;
    if (context && (attempt.ssl = SSL_new(context))) {
        shake_hands(&attempt);
        found = judge(&attempt, settings, name, why);
    }
    if (attempt.fd < 0)
        return false;
    SSL_free(attempt.ssl);
    SSL_CTX_free(context);
    ERR_clear_error();
    close(attempt.fd);
    return found;
}

bool tls_mismatch_find(const struct tls_settings *settings, const struct endpoint *server,
                       const char *name, struct error *why)
{
    /* Twice, since a server that dies in the handshake looks like one that refuses us. */
    for (int i = 0; i < 2; i++) {
        if (!try_once(settings, server, name, why))
            return false;
    }
    return true;
}
