/* The collector's listening socket. On its own thread it accepts connections, terminates TLS, and
 * hands gRPC the connections that pass the handshake. Private to proto/.
 *
 * gRPC's own listener accepts any number of connections, and stops for good when it runs out of
 * descriptors. This one accepts as many as the limit on open files allows, and then drops one for
 * each new arrival: the oldest that has made no authenticated call, or else the one that has been
 * idle longest. It never drops a connection that is held by a streaming call, such as an agent's
 * upload. */
#ifndef PROTO_TLS_LISTENER_H
#define PROTO_TLS_LISTENER_H

#include <openssl/ssl.h>

#include "base/net/address.h"

struct tls_listener;

/* Called on the listener's thread for each new connection, and takes ownership of `fd`. The
 * functions below identify the connection by that number. */
typedef void tls_listener_handler(void *context, int fd);

/* Starts listening. If the port of `local` is 0, it is set to the one chosen. Borrows `tls`, which
 * is NULL for unencrypted connections. */
int tls_listener_open(struct endpoint *local, SSL_CTX *tls, tls_listener_handler *handler,
                      void *context, struct tls_listener **out, struct error *err);

/* Closes the port, and hands over no more connections. Existing ones continue. */
void tls_listener_stop_listening(struct tls_listener *listener);

/* Ends every connection, and frees the listener. Accepts NULL. */
void tls_listener_close(struct tls_listener *listener);

/* Any thread may call the rest. */

/* Records an authenticated call on this connection. `holds` is 1 when a streaming call starts,
 * which keeps the connection from being dropped, -1 when that call ends, and otherwise 0. */
void tls_listener_note_call(struct tls_listener *listener, int fd, int holds);

/* Whether one more connection may be held, while leaving descriptors for users' commands and for
 * files. */
bool tls_listener_has_room(struct tls_listener *listener);

#endif
