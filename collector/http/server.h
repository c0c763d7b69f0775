/* A small HTTP/1.1 server: one request on each connection, and no request bodies. It accepts plain
 * and TLS connections on one port, and uses only a small share of the process's descriptors.
 *
 * When all slots are in use, a new connection replaces the oldest one of the address that has the
 * most. Authenticated clients are dropped last, and downloads never; those may fill half of the
 * slots. It logs nothing, and is not thread-safe. The caller blocks or ignores SIGPIPE. */
#ifndef COLLECTOR_HTTP_SERVER_H
#define COLLECTOR_HTTP_SERVER_H

#include <openssl/ssl.h>

#include "base/net/address.h"

enum http_status {
    HTTP_LATER, /* no reply yet: the handler is called again in a moment */
    HTTP_OK = 200,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_BAD_METHOD = 405,
    HTTP_UNAVAILABLE = 503,
};

struct http_request {
    const char *method, *target;
    const char *headers; /* for http_find_header() */
    struct endpoint local, peer;
    bool is_encrypted;
};

struct http_reply {
    struct buffer headers; /* whole lines; the server adds Content-Length and Connection */
    struct buffer body;
    int file_fd;     /* -1, or a regular file to send as the body, which the server closes */
    bool is_trusted; /* the client has authenticated */
};

/* Fills in the reply to a request, and returns its status. It must not block. */
typedef enum http_status http_handler(void *context, const struct http_request *request,
                                      struct http_reply *reply);

struct http_server;

/* Starts to listen. Sets the port of `local` if that is 0. Borrows `tls`, which may be NULL. */
int http_server_open(struct endpoint *local, SSL_CTX *tls, http_handler *handler, void *context,
                     struct http_server **out, struct error *err);
void http_server_close(struct http_server *server);

/* Handles what is ready, waiting up to 100 ms for it. */
void http_server_poll(struct http_server *server);

/* The value of the first header of that name, or NULL. */
const char *http_find_header(const struct http_request *request, const char *name);

/* Makes one line of text the body, and returns `status`. */
enum http_status http_say(struct http_reply *reply, enum http_status status, const char *line);

/* Whether the client is on this host, so that nothing crosses a network. */
bool http_is_local(const struct http_request *request);

#endif
