/* A collector's listener. On a thread of its own it accepts connections, does TLS, and hands gRPC
 * those that pass. Private to this folder.
 *
 * gRPC's own listener takes any number of connections, and stops for good once it finds no
 * descriptor for one. This one takes as many as the limit on open files leaves room for, and then
 * drops one for each that comes: the oldest that has not shown a token, or else the one that has
 * been idle longest. It never drops a connection that is held, as by an agent's upload. */
#ifndef PROTO_GATE_H
#define PROTO_GATE_H

#include <openssl/ssl.h>

#include "proto/address.h"

struct gate;

/* Called on the gate's thread, and takes over `fd`. By that number the connection is known below.
 */
typedef void gate_handler(void *context, int fd);

/* Sets the port of `local` if that is 0. Borrows `tls`, which is NULL for plain connections. */
int gate_open(struct endpoint *local, SSL_CTX *tls, gate_handler *handler, void *context,
              struct gate **out, struct error *err);

/* Closes the port, and hands over no further connection. Those that exist go on. */
void gate_stop_listening(struct gate *gate);

/* Also ends every connection. */
void gate_close(struct gate *gate);

/* Any thread may call the rest. */

/* A call on this connection has shown a token. */
void gate_note_call(struct gate *gate, int fd);

/* After gate_note_call(), in pairs. */
void gate_hold(struct gate *gate, int fd);
void gate_release(struct gate *gate, int fd);

/* Whether one more connection may be held, with room left for commands and for files. */
bool gate_has_room(struct gate *gate);

#endif
