#include "proto/tls/relay.h"

#include <openssl/err.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/tls/plain_refusal.h"

/* The most that a TLS record holds. */
#define CHUNK_BYTES SSL3_RT_MAX_PLAIN_LENGTH
#define CHUNKS_PER_TURN 16

#define ENDED (-1)

/* A socket, with TLS or without. */
struct relay_end {
    int fd;
    SSL *ssl;
};

/* Turns what a read or a write returned into the bytes moved, 0 for none yet, or ENDED. */
static int moved(struct relay_end end, int result)
{
    if (result > 0)
        return result;
    if (!end.ssl)
        return result < 0 && errno == EAGAIN ? 0 : ENDED;
    int why = SSL_get_error(end.ssl, result);

    if (why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE)
        return 0;
    ERR_clear_error();
    return ENDED;
}

static int take(struct relay_end end, char chunk[CHUNK_BYTES])
{
    return moved(end, end.ssl ? SSL_read(end.ssl, chunk, CHUNK_BYTES)
                              : (int)read(end.fd, chunk, CHUNK_BYTES));
}

static int give(struct relay_end end, const char *bytes, size_t size_bytes)
{
    return moved(end, end.ssl ? SSL_write(end.ssl, bytes, (int)size_bytes)
                              : (int)write(end.fd, bytes, size_bytes));
}

/* Forwards one chunk, or the unwritten rest of the last one, which is kept in `left`. Returns as
 * moved() does. So a connection holds memory only while its reader is behind. */
static int pass_chunk(struct relay_end from, struct buffer *left, struct relay_end to)
{
    char chunk[CHUNK_BYTES];
    int size = (int)left->size;

    if (size)
        memcpy(chunk, left->data, left->size);
    else if ((size = take(from, chunk)) <= 0)
        return size;
    int given = give(to, chunk, (size_t)size);

    if (given == ENDED)
        return ENDED;
    buffer_free(left);
    *left = (struct buffer){0};
    buffer_add(left, chunk + given, (size_t)(size - given));
    return left->failed ? ENDED : given;
}

static int pass(struct relay_end from, struct buffer *left, struct relay_end to)
{
    int rc = 1;

    for (int i = 0; i < CHUNKS_PER_TURN && rc > 0; i++)
        rc = pass_chunk(from, left, to);
    return rc;
}

/* Removes the socket from epoll explicitly. A forked child shares it until exec, and epoll would go
 * on reporting it until then. */
static void close_socket(const struct relay *relay, int *fd)
{
    if (*fd < 0)
        return;
    epoll_ctl(relay->epoll, EPOLL_CTL_DEL, *fd, NULL);
    close(*fd);
    *fd = -1;
}

void relay_hang_up(struct relay *relay)
{
    SSL_free(relay->ssl);
    relay->ssl = NULL;
    close_socket(relay, &relay->outer);
    relay->stage = relay->inner < 0 ? RELAY_CLOSED : RELAY_CLOSING;
    if (relay->inner >= 0)
        shutdown(relay->inner, SHUT_WR);
}

/* Serves both directions before it hangs up, since either may still hold final messages. */
static bool pass_both_ways(struct relay *relay)
{
    struct relay_end client = {relay->outer, relay->ssl}, grpc = {relay->inner, NULL};
    int inward = pass(client, &relay->inward, grpc);
    int outward = pass(grpc, &relay->outward, client);

    if (outward == ENDED || (inward == ENDED && outward == 0))
        relay_hang_up(relay);
    return inward > 0 || outward > 0;
}

static void await_grpc(struct relay *relay)
{
    char chunk[CHUNK_BYTES];
    int rc;

    while ((rc = take((struct relay_end){relay->inner, NULL}, chunk)) > 0)
        continue;
    if (rc == ENDED)
        relay->stage = RELAY_CLOSED;
}

static void look_at_first_byte(struct relay *relay, SSL_CTX *context)
{
    char first = 0;
    int rc =
        moved((struct relay_end){relay->outer, NULL}, (int)recv(relay->outer, &first, 1, MSG_PEEK));

    if (rc == 0)
        return;
    if (rc > 0 && !context) {
        relay->stage = RELAY_READY;
    } else if (rc > 0 && first == PLAIN_REFUSAL_FIRST_BYTE) {
        relay->stage = RELAY_REFUSING;
        plain_refusal_greet(relay->outer);
    } else if (rc > 0 && (relay->ssl = SSL_new(context)) && SSL_set_fd(relay->ssl, relay->outer)) {
        /* One read for a record instead of two. */
        SSL_set_read_ahead(relay->ssl, 1);
        relay->stage = RELAY_HANDSHAKE;
    } else {
        relay_hang_up(relay);
    }
}

/* After a failed handshake, wait for the client to hang up. Closing with its bytes unread would
 * reset the connection, and it might never see the alert that says why. */
static void shake_hands(struct relay *relay)
{
    int rc = moved((struct relay_end){relay->outer, relay->ssl}, SSL_accept(relay->ssl));

    if (rc > 0)
        relay->stage = RELAY_READY;
    if (rc != ENDED)
        return;
    relay->stage = RELAY_REFUSING;
    relay->was_refused = true;
    shutdown(relay->outer, SHUT_WR);
}

bool relay_has_answered(const struct relay *relay)
{
    return relay->stage == RELAY_HANDSHAKE && BIO_number_written(SSL_get_wbio(relay->ssl));
}

static void refuse(struct relay *relay)
{
    char chunk[CHUNK_BYTES];
    int size;

    while ((size = take((struct relay_end){relay->outer, NULL}, chunk)) > 0 &&
           relay->inward.size < CHUNK_BYTES && !relay->inward.failed) {
        buffer_add(&relay->inward, chunk, (size_t)size);
        if (!relay->was_refused)
            relay->was_refused = plain_refusal_answer(relay->outer, &relay->inward);
    }
    if (size != 0)
        relay_hang_up(relay);
}

bool relay_advance(struct relay *relay, SSL_CTX *context)
{
    bool has_more = false;

    if (relay->stage == RELAY_NEW)
        look_at_first_byte(relay, context);
    if (relay->stage == RELAY_HANDSHAKE)
        shake_hands(relay);
    if (relay->stage == RELAY_REFUSING)
        refuse(relay);
    if (relay->stage == RELAY_OPEN)
        has_more = pass_both_ways(relay);
    if (relay->stage == RELAY_CLOSING)
        await_grpc(relay);
    return has_more && relay->stage == RELAY_OPEN;
}

void relay_free(struct relay *relay)
{
    relay_hang_up(relay);
    close_socket(relay, &relay->inner);
    buffer_free(&relay->inward);
    buffer_free(&relay->outward);
}
