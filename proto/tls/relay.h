/* Serves one client connection: does the TLS handshake, and then copies bytes between the client
 * and a socket pair whose other end belongs to gRPC. Nothing blocks. Only the listener's thread
 * uses it. */
#ifndef PROTO_TLS_RELAY_H
#define PROTO_TLS_RELAY_H

#include <openssl/ssl.h>

#include "base/buffer.h"

enum relay_stage {
    RELAY_NEW, /* the client has sent nothing */
    RELAY_HANDSHAKE,
    RELAY_REFUSING, /* the client has no TLS or failed the handshake, and is being told so */
    RELAY_READY,    /* the owner must now set `inner` and RELAY_OPEN */
    RELAY_OPEN,
    RELAY_CLOSING, /* gRPC has yet to close its end */
    RELAY_CLOSED,
};

/* Set `outer` and `epoll`, and `inner` to -1; the rest starts as zeroes. */
struct relay {
    int outer, inner; /* to the client and to gRPC; both are non-blocking */
    int epoll;        /* which watches both, until they are closed */
    enum relay_stage stage;
    SSL *ssl;
    struct buffer inward, outward; /* read, and not yet written */
    bool was_refused;
};

/* Does all the I/O that the sockets allow, with TLS unless `context` is NULL. Returns true if it
 * left some for later, to give other connections their turn. SIGPIPE must be blocked. */
bool relay_advance(struct relay *relay, SSL_CTX *context);

/* Whether we have answered the client's first handshake message, and are waiting for its second. */
bool relay_has_answered(const struct relay *relay);

/* Closes the client's socket. The stage becomes RELAY_CLOSING or RELAY_CLOSED. */
void relay_hang_up(struct relay *relay);

void relay_free(struct relay *relay);

#endif
