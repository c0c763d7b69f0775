/* Parses and resolves network addresses as users write them: HOST, HOST:PORT or [IPV6]:PORT.
 * Thread-safe. Resolving a name may block. */
#ifndef BASE_NET_ADDRESS_H
#define BASE_NET_ADDRESS_H

#include <netinet/in.h>

#include "base/buffer.h"
#include "base/clock.h"

#define ADDRESS_DEFAULT_PORT 7317
#define ADDRESS_MAX_COUNT 32

struct address {
    char host[HOST_NAME_BYTES]; /* empty for every interface */
    int port;                   /* -1 if none was given */
};

/* A resolved address. */
struct endpoint {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    socklen_t size;
    char name[HOST_NAME_BYTES]; /* the first host of its list, which TLS verifies */
};

struct endpoint_text {
    char text[INET6_ADDRSTRLEN + 16];
};

/* Parses the first size_bytes of `text`. -EINVAL if they are not an address. */
int address_parse(const char *text, size_t size_bytes, struct address *out, struct error *err);

/* Checks the syntax of a comma-separated list of one collector's addresses. */
int address_check_list(const char *list, struct error *err);

/* Resolves such a list, and returns the number of endpoints. Those most likely to work come first:
 * loopback if the collector is on this host, then addresses on our own subnets. */
size_t address_resolve_list(const char *list, struct endpoint out[ADDRESS_MAX_COUNT]);

/* Resolves an address to listen on. An empty host means all interfaces; a name prefers IPv4. */
int address_resolve_local(const struct address *address, struct endpoint *out, struct error *err);

/* Whether the address belongs to this host. If so, `out` is its endpoint, with port 0. */
bool address_is_own(const struct address *address, struct endpoint *out);

/* Appends the comma-separated addresses at which a server listening on `local` can be reached. */
void address_list_own(const struct endpoint *local, struct buffer *out);

struct endpoint_text endpoint_format(const struct endpoint *endpoint);
int endpoint_port(const struct endpoint *endpoint);
void endpoint_set_port(struct endpoint *endpoint, int port);

/* Returns a socket of this type bound to `local`, or -errno. One that is bound to all IPv6
 * interfaces accepts IPv4 too. */
int endpoint_bind(const struct endpoint *local, int type);

#endif
