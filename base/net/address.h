/* Network addresses as users write them: HOST, HOST:PORT or [IPV6]:PORT. */
#ifndef BASE_NET_ADDRESS_H
#define BASE_NET_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>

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
    char name[HOST_NAME_BYTES]; /* the first host of the list that it came from, for TLS */
};

struct endpoint_text {
    char text[INET6_ADDRSTRLEN + 16];
};

int address_parse(const char *text, size_t size_bytes, struct address *out, struct error *err);

/* Checks a comma-separated list of the addresses of one collector. */
int address_check_list(const char *list, struct error *err);

/* Resolves such a list, with the likeliest first: loopback if the collector's host is this one,
 * then our own subnets. Returns how many there are. */
size_t address_resolve_list(const char *list, struct endpoint out[ADDRESS_MAX_COUNT]);

/* Where to listen. */
int address_resolve_local(const struct address *address, struct endpoint *out, struct error *err);

/* Whether it is an address of this host. If so, it is resolved, without a port. */
bool address_is_own(const struct address *address, struct endpoint *out);

/* The list under which a server that listens at `local` can be reached. */
void address_list_own(const struct endpoint *local, struct buffer *out);

struct endpoint_text endpoint_format(const struct endpoint *endpoint);
int endpoint_port(const struct endpoint *endpoint);
void endpoint_set_port(struct endpoint *endpoint, int port);

/* A bound socket that takes IPv4 too where it listens on every interface, or -errno. */
int endpoint_bind(const struct endpoint *local, int type);

#endif
