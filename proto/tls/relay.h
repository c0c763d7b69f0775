/* One client's connection to a collector: the TLS handshake, and then the bytes between the client
 * and gRPC, which has the other end of a socket pair. Nothing blocks. Private to this folder. */
#ifndef PROTO_TLS_RELAY_H
#define PROTO_TLS_RELAY_H

#include <openssl/ssl.h>

#include "base/buffer.h"

enum relay_stage {
    RELAY_NEW, /* the client has sent nothing */
    RELAY_HANDSHAKE,
    RELAY_REFUSING, /* the client uses no TLS or has failed the handshake, and is being told so */
    RELAY_READY,    /* for the owner to set `inner` and go on to the next stage */
    RELAY_OPEN,
    RELAY_CLOSING, /* gRPC has yet to close its end */
    RELAY_CLOSED,
};

/* Set `outer` and `epoll`, and `inner` to -1; the rest starts as zeroes. */
struct relay {
    int outer, inner; /* to the client and to gRPC; both are non-blocking */
    int epoll;        /* from which they are removed before they are closed */
    enum relay_stage stage;
    SSL *ssl;
    struct buffer inward, outward; /* read, and not yet written */
    bool was_refused;
};

/* Does what the sockets allow, with TLS unless `context` is NULL. Returns true if it has left some
 * of that for later, so that other connections get their turn. SIGPIPE must be blocked. */
bool relay_advance(struct relay *relay, SSL_CTX *context);

/* Whether the client's first message of the handshake has been answered, and its second is due. */
bool relay_has_answered(const struct relay *relay);

/* Ends the client's connection. The stage becomes one of the last two. */
void relay_hang_up(struct relay *relay);

void relay_free(struct relay *relay);

#endif
