/* Tells a gRPC client without TLS, such as an agent of an older release, why it is not served. It
 * takes two fixed frames of HTTP/2, so such a client never reaches gRPC. Private to this folder. */
#ifndef PROTO_TLS_PLAIN_REFUSAL_H
#define PROTO_TLS_PLAIN_REFUSAL_H

#include "base/buffer.h"

/* Of HTTP/2's preface. No TLS record begins with it. */
#define PLAIN_REFUSAL_FIRST_BYTE 'P'

/* A client makes no call before it has this. */
void plain_refusal_greet(int fd);

/* Given all that the client has sent, ends its first call. False if there is none yet. */
bool plain_refusal_answer(int fd, const struct buffer *received);

#endif
