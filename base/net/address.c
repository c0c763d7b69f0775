#include "base/net/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/text.h"

static bool parse_port(const char *text, int *port)
{
    size_t digits = strspn(text, "0123456789");

    *port = (int)strtol(text, NULL, 10);
    return digits && digits <= 5 && !text[digits] && *port <= 65535;
}

int address_parse(const char *text, size_t size_bytes, struct address *out, struct error *err)
{
    char copy[HOST_NAME_BYTES];
    char *host = copy;

    text_copy(copy, MIN(size_bytes + 1, sizeof(copy)), text);
    char *colon = strrchr(copy, ':'), *bracket = strchr(copy, ']');
    bool valid = size_bytes < sizeof(copy) && !strpbrk(copy, "/ ");

    out->port = -1;
    if (copy[0] == '[' && bracket) {
        valid &= !bracket[1] || (bracket[1] == ':' && parse_port(bracket + 2, &out->port));
        *bracket = '\0';
        host++;
    } else if (colon && colon == strchr(copy, ':')) {
        valid &= parse_port(colon + 1, &out->port);
        *colon = '\0';
    }
    text_copy(out->host, sizeof(out->host), host);
    if (!valid)
        return error_set(
            err, -EINVAL,
            "'%.*s' is not an address; write HOST or HOST:PORT, with a port up to 65535",
            (int)size_bytes, text);
    return 0;
}

static int parse_next(const char **list, struct address *out, struct error *err)
{
    size_t size = strcspn(*list, ",");
    int rc = address_parse(*list, size, out, err);

    *list += size + ((*list)[size] == ',');
    return rc;
}

int address_check_list(const char *list, struct error *err)
{
    struct address address;
    int rc = 0;

    while (*list && rc == 0)
        rc = parse_next(&list, &address, err);
    return rc;
}

int endpoint_port(const struct endpoint *endpoint)
{
    return ntohs(endpoint->any.sa_family == AF_INET ? endpoint->v4.sin_port
                                                    : endpoint->v6.sin6_port);
}

void endpoint_set_port(struct endpoint *endpoint, int port)
{
    *(endpoint->any.sa_family == AF_INET ? &endpoint->v4.sin_port : &endpoint->v6.sin6_port) =
        htons((uint16_t)port);
}

struct endpoint_text endpoint_format(const struct endpoint *endpoint)
{
    bool v4 = endpoint->any.sa_family == AF_INET;
    struct endpoint_text result;
    char host[INET6_ADDRSTRLEN] = "";

    inet_ntop(endpoint->any.sa_family,
              v4 ? (const void *)&endpoint->v4.sin_addr : (const void *)&endpoint->v6.sin6_addr,
              host, sizeof(host));
    snprintf(result.text, sizeof(result.text), v4 ? "%s:%d" : "[%s]:%d", host,
             endpoint_port(endpoint));
    return result;
}

static struct endpoint endpoint_of(const struct sockaddr *address, int port)
{
    struct endpoint endpoint = {.size = address->sa_family == AF_INET ? sizeof(endpoint.v4)
                                                                      : sizeof(endpoint.v6)};

    memcpy(&endpoint.v6, address, endpoint.size);
    endpoint_set_port(&endpoint, port);
    return endpoint;
}

/* Appends the host's addresses that are not there yet, and returns getaddrinfo's result. */
static int resolve(const char *host, int port, int flags, struct endpoint *out, size_t *count)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags}, *found;
    int rc = getaddrinfo(host, NULL, &hints, &found);

    if (rc != 0)
        return rc;
    for (const struct addrinfo *a = found; a && *count < ADDRESS_MAX_COUNT; a = a->ai_next) {
        size_t twin = 0;

        out[*count] = endpoint_of(a->ai_addr, port < 0 ? ADDRESS_DEFAULT_PORT : port);
        while (memcmp(&out[twin].any, &out[*count].any, out[*count].size) != 0)
            twin++;
        *count += twin == *count;
    }
    freeaddrinfo(found);
    return 0;
}

static bool is_own_name(const char *host)
{
    char own[HOST_NAME_BYTES] = "";

    gethostname(own, sizeof(own) - 1);
    return !*host || !strcmp(host, own);
}

enum nearness {
    ON_OUR_SUBNET,
    ELSEWHERE,
    OUR_OWN, /* least likely: a container bridge has the same address on every node */
};

static enum nearness nearness_of(const struct endpoint *endpoint, const struct ifaddrs *interfaces)
{
    enum nearness nearness = ELSEWHERE;

    if (endpoint->any.sa_family != AF_INET)
        return ELSEWHERE;
    for (const struct ifaddrs *i = interfaces; i; i = i->ifa_next) {
        if (!i->ifa_addr || !i->ifa_netmask || i->ifa_addr->sa_family != AF_INET)
            continue;
        in_addr_t difference =
            ((struct sockaddr_in *)i->ifa_addr)->sin_addr.s_addr ^ endpoint->v4.sin_addr.s_addr;

        if (!difference && !(i->ifa_flags & IFF_LOOPBACK))
            return OUR_OWN;
        if (!(difference & ((struct sockaddr_in *)i->ifa_netmask)->sin_addr.s_addr))
            nearness = ON_OUR_SUBNET;
    }
    return nearness;
}

static void order_by_nearness(struct endpoint *endpoints, size_t count)
{
    struct endpoint given[ADDRESS_MAX_COUNT];
    struct ifaddrs *interfaces = NULL;

    if (getifaddrs(&interfaces) < 0)
        return;
    memcpy(given, endpoints, count * sizeof(*given));
    for (enum nearness nearness = ON_OUR_SUBNET; nearness <= OUR_OWN; nearness++) {
        for (size_t i = 0; i < count; i++) {
            if (nearness_of(&given[i], interfaces) == nearness)
                *endpoints++ = given[i];
        }
    }
    freeifaddrs(interfaces);
}

size_t address_resolve_list(const char *list, struct endpoint out[ADDRESS_MAX_COUNT])
{
    /* A list written by a collector includes its numeric addresses, so try those alone first.
     * Looking up a name can take seconds on a node without a name server. */
    int flags = strchr(list, ',') ? AI_NUMERICHOST : 0;
    struct address address;
    struct error ignored;
    size_t count = 0;

    for (bool found = false; !found; flags = 0) {
        count = 0;
        for (const char *rest = list; *rest;) {
            if (parse_next(&rest, &address, &ignored) < 0)
                continue;
            if (is_own_name(address.host))
                resolve("127.0.0.1", address.port, 0, out, &count);
            size_t before = count;

            resolve(address.host, address.port, flags, out, &count);
            found |= count > before;
        }
        found |= !flags;
    }
    order_by_nearness(out, count);
    parse_next(&list, &address, &ignored);
    for (size_t i = 0; i < count; i++)
        text_copy(out[i].name, sizeof(out[i].name), *address.host ? address.host : "localhost");
    return count;
}

int address_resolve_local(const struct address *address, struct endpoint *out, struct error *err)
{
    struct endpoint found[ADDRESS_MAX_COUNT];
    const char *host = address->host;
    size_t count = 0;

    if (!*host) {
        int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);

        host = probe < 0 ? "0.0.0.0" : "::";
        if (probe >= 0)
            close(probe);
    }
    int rc = resolve(host, address->port, 0, found, &count);
    if (rc != 0 || !count)
        return error_set(err, -EINVAL, "cannot listen on %s: %s; give an address of this host",
                         host, gai_strerror(rc));
    *out = found[0];
    for (size_t i = count; i-- > 0;) {
        if (found[i].any.sa_family == AF_INET)
            *out = found[i];
    }
    return 0;
}

static bool is_wildcard(const struct endpoint *endpoint)
{
    return endpoint->any.sa_family == AF_INET ? endpoint->v4.sin_addr.s_addr == INADDR_ANY
                                              : IN6_IS_ADDR_UNSPECIFIED(&endpoint->v6.sin6_addr);
}

static bool can_be_reached(const struct ifaddrs *interface)
{
    const struct sockaddr *address = interface->ifa_addr;

    if (!address || (interface->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP)
        return false;
    return address->sa_family == AF_INET ||
           (address->sa_family == AF_INET6 &&
            !IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr));
}

void address_list_own(const struct endpoint *local, struct buffer *out)
{
    char host[HOST_NAME_BYTES] = "";
    struct ifaddrs *interfaces = NULL;
    int count = 1;

    if (!is_wildcard(local)) {
        buffer_add_string(out, endpoint_format(local).text);
        return;
    }
    gethostname(host, sizeof(host) - 1);
    buffer_printf(out, "%s:%d", host, endpoint_port(local));
    if (getifaddrs(&interfaces) < 0)
        return;
    for (const struct ifaddrs *i = interfaces; i && count < ADDRESS_MAX_COUNT; i = i->ifa_next) {
        if (!can_be_reached(i))
            continue;
        struct endpoint own = endpoint_of(i->ifa_addr, endpoint_port(local));

        buffer_printf(out, ",%s", endpoint_format(&own).text);
        count++;
    }
    freeifaddrs(interfaces);
}

int endpoint_bind(const struct endpoint *local, int type)
{
    int fd = socket(local->any.sa_family, type | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return error_from_errno();
    if (local->any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (type == SOCK_STREAM)
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(fd, &local->any, local->size) == 0)
        return fd;
    int rc = error_from_errno();
    close(fd);
    return rc;
}

/* Only an address of this host can be bound. */
bool address_is_own(const struct address *address, struct endpoint *out)
{
    struct address any_port = *address;
    struct error ignored;

    any_port.port = 0;
    if (address_resolve_local(&any_port, out, &ignored) < 0)
        return false;
    int fd = endpoint_bind(out, SOCK_DGRAM);

    if (fd >= 0)
        close(fd);
    return fd >= 0;
}
