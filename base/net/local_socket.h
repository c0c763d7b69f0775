/* Unix sockets in the abstract namespace, and passing descriptors over them. Such a socket has no
 * file, so cleaning a directory cannot remove it, but any user in the network namespace can reach
 * it.
 *
 * Nothing here blocks or allocates, so the probe may call it. */
#ifndef BASE_NET_LOCAL_SOCKET_H
#define BASE_NET_LOCAL_SOCKET_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

struct local_address {
    struct sockaddr_un address;
    socklen_t size_bytes;
};

/* The abstract address that a 64-bit name stands for. */
struct local_address local_socket_address(uint64_t name);

/* Returns a new close-on-exec socket of this type, bound to the address, or -1 with errno set. */
int local_socket_bind(struct local_address local, int type);

/* Sends one message, with a copy of `descriptor` unless that is -1. `to` is NULL on a connected
 * socket. Sets errno on failure. */
bool local_socket_send(int socket, const struct local_address *to, const void *bytes,
                       size_t size_bytes, int descriptor);

/* Receives one message, and returns what recv() would. *descriptor is set to the descriptor that
 * came with it, which the caller closes, or to -1. */
ssize_t local_socket_receive(int socket, void *bytes, size_t capacity, int *descriptor);

/* Whether the other end of a connection belongs to this process's user. */
bool local_socket_peer_is_own_user(int socket);

#endif
