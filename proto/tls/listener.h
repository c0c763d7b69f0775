/* A collector's listener. On a thread of its own it accepts connections, does TLS, and hands gRPC
 * those that pass. Private to this folder.
 *
 * gRPC's own listener takes any number of connections, and stops for good once it finds no
 * descriptor for one. This one takes as many as the limit on open files leaves room for, and then
 * drops one for each that comes: the oldest that has not shown a token, or else the one that has
 * been idle longest. It never drops a connection that is held, as by an agent's upload. */
#ifndef PROTO_TLS_LISTENER_H
#define PROTO_TLS_LISTENER_H

#include <openssl/ssl.h>

#include "base/net/address.h"

struct tls_listener;

/* Called on the gate's thread, and takes over `fd`. By that number the connection is known below.
 */
typedef void tls_listener_handler(void *context, int fd);

/* Sets the port of `local` if that is 0. Borrows `tls`, which is NULL for plain connections. */
int tls_listener_open(struct endpoint *local, SSL_CTX *tls, tls_listener_handler *handler,
                      void *context, struct tls_listener **out, struct error *err);

/* Closes the port, and hands over no further connection. Those that exist go on. */
void tls_listener_stop_listening(struct tls_listener *listener);

/* Also ends every connection. */
void tls_listener_close(struct tls_listener *listener);

/* Any thread may call the rest. */

/* Records an authenticated call on this connection. `holds` is 1 when a streaming call starts,
 * which keeps the connection from being dropped, -1 when that call ends, and otherwise 0. */
void tls_listener_note_call(struct tls_listener *listener, int fd, int holds);

/* Whether one more connection may be held, with room left for commands and for files. */
bool tls_listener_has_room(struct tls_listener *listener);

#endif
