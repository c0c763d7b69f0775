/* Tells a gRPC client that connects without TLS, such as an agent of an older release, why it is
 * refused. That takes two fixed HTTP/2 frames, so such a client never reaches gRPC. Private to
 * proto/. */
#ifndef PROTO_TLS_PLAIN_REFUSAL_H
#define PROTO_TLS_PLAIN_REFUSAL_H

#include "base/buffer.h"

/* The first byte of HTTP/2's preface. No TLS record begins with it. */
#define PLAIN_REFUSAL_FIRST_BYTE 'P'

/* Sends the server's SETTINGS frame, which a client waits for before its first call. */
void plain_refusal_greet(int fd);

/* Fails the client's first call with the explanation. `received` is all that it has sent so far.
 * Returns false if that contains no call yet. */
bool plain_refusal_answer(int fd, const struct buffer *received);

#endif
