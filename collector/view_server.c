#include "collector/view_server.h"

#include <arpa/inet.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/log.h"
#include "base/text.h"

#define HTTP_FORBIDDEN 403
#define MAX_HEADER_BYTES (16 << 10)
#define IDLE_S 120

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};

struct view_server {
    int fd;
    const char *path, *origin;
    struct event_base *base;
    struct evhttp *http;
    struct event *stops[ARRAY_LEN(stop_signals)];
    bool has_warned;
};

/* The owner of the open socket with these ends, in one of the kernel's tables; or -1. */
static long find_owner(const char *table, const char *prefix, const struct sockaddr_in *local,
                       const struct sockaddr_in *remote)
{
    FILE *file = fopen(table, "re");
    char ends[128], line[512];
    long owner = -1;

    snprintf(ends, sizeof(ends), ": %s%08X:%04X %s%08X:%04X ", prefix, local->sin_addr.s_addr,
             ntohs(local->sin_port), prefix, remote->sin_addr.s_addr, ntohs(remote->sin_port));
    while (file && owner < 0 && fgets(line, sizeof(line), file)) {
        const char *at = strstr(line, ends);
        char uid[16], inode[24];

        /* One that was closed has no inode, and reads as root's. */
        if (at && sscanf(at + strlen(ends), "%*s %*s %*s %*s %15s %*s %23s", uid, inode) == 2 &&
            strcmp(inode, "0") != 0)
            owner = strtol(uid, NULL, 10);
    }
    if (file)
        fclose(file);
    return owner;
}

/* Anyone can see the secret in the browser's command line. A port that SSH forwards is opened as
 * the user, and root can read the file anyway. */
static bool is_from_this_user(struct evhttp_request *request)
{
    struct evhttp_connection *connection = evhttp_request_get_connection(request);
    int fd = bufferevent_getfd(evhttp_connection_get_bufferevent(connection));
    struct sockaddr_in ours = {0}, theirs = {0};
    socklen_t size = sizeof(ours);
    char mapped[32];

    if (getsockname(fd, (struct sockaddr *)&ours, &size) < 0 ||
        getpeername(fd, (struct sockaddr *)&theirs, &size) < 0)
        return false;
    long owner = find_owner("/proc/net/tcp", "", &theirs, &ours);

    snprintf(mapped, sizeof(mapped), "%024X", htonl(0xffff));
    if (owner < 0)
        owner = find_owner("/proc/net/tcp6", mapped, &theirs, &ours);
    return owner == 0 || owner == (long)geteuid();
}

/* Another name would be a site that made itself resolve to loopback. */
static bool is_for_loopback(struct evhttp_request *request)
{
    const char *host = evhttp_request_get_host(request);
    return host && (!strcmp(host, "127.0.0.1") || !strcmp(host, "localhost"));
}

static int judge(struct view_server *server, struct evhttp_request *request)
{
    const char *origin = evhttp_find_header(evhttp_request_get_input_headers(request), "Origin");

    /* Perfetto also asks this port whether it is a trace processor. */
    if (strcmp(evhttp_request_get_uri(request), server->path) != 0)
        return HTTP_NOTFOUND;
    if (!is_for_loopback(request) || (origin && strcmp(origin, server->origin) != 0))
        return HTTP_FORBIDDEN;
    if (!is_from_this_user(request)) {
        if (!server->has_warned)
            log_warning("refused a request that did not come from a process of yours; run the "
                        "browser, or log in with SSH, as the user who runs this");
        server->has_warned = true;
        return HTTP_FORBIDDEN;
    }
    return evhttp_request_get_command(request) == EVHTTP_REQ_POST ? HTTP_BADMETHOD : HTTP_OK;
}

/* The kernel sends it, so it never lies in memory. */
static bool add_file(struct evbuffer *body, int fd)
{
    struct stat status;
    struct evbuffer_file_segment *segment =
        fstat(fd, &status) < 0 ? NULL : evbuffer_file_segment_new(fd, 0, status.st_size, 0);

    if (!segment)
        return false;
    evbuffer_set_flags(body, EVBUFFER_FLAG_DRAINS_TO_FD);
    bool added = evbuffer_add_file_segment(body, segment, 0, status.st_size) == 0;

    /* On failure, libevent has dropped it itself. */
    if (added)
        evbuffer_file_segment_free(segment);
    return added;
}

static void answer(struct evhttp_request *request, void *context)
{
    struct view_server *server = context;
    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    bool wants_file = evhttp_request_get_command(request) == EVHTTP_REQ_GET;
    int status = judge(server, request);

    if (status == HTTP_OK && wants_file &&
        !add_file(evhttp_request_get_output_buffer(request), server->fd))
        status = HTTP_INTERNAL;
    if (status != HTTP_OK) {
        evhttp_send_error(request, status, NULL);
        return;
    }
    evhttp_add_header(headers, "Access-Control-Allow-Origin", server->origin);
    evhttp_add_header(headers, "Access-Control-Allow-Private-Network", "true");
    evhttp_add_header(headers, "Content-Type", "application/octet-stream");
    evhttp_add_header(headers, "X-Content-Type-Options", "nosniff");
    evhttp_add_header(headers, "Cache-Control", "no-store");
    evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

static void stop(evutil_socket_t number, short what, void *base)
{
    (void)number;
    (void)what;
    event_base_loopbreak(base);
}

int view_server_create(int fd, const char *path, const char *origin, struct view_server **out,
                       struct error *err)
{
    struct view_server *server = *out = calloc(1, sizeof(*server));

    if (!server || !(server->base = event_base_new()) || !(server->http = evhttp_new(server->base)))
        return error_no_memory(err);
    server->fd = fd;
    server->path = path;
    server->origin = origin;
    evhttp_set_allowed_methods(server->http, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD | EVHTTP_REQ_POST |
                                                 EVHTTP_REQ_OPTIONS);
    evhttp_set_max_headers_size(server->http, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(server->http, MAX_HEADER_BYTES);
    evhttp_set_timeout(server->http, IDLE_S);
    evhttp_set_gencb(server->http, answer, server);
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < ARRAY_LEN(stop_signals); i++) {
        server->stops[i] = evsignal_new(server->base, stop_signals[i], stop, server->base);
        if (!server->stops[i] || event_add(server->stops[i], NULL) < 0)
            return error_no_memory(err);
    }
    return 0;
}

void view_server_destroy(struct view_server *server)
{
    if (!server)
        return;
    for (size_t i = 0; i < ARRAY_LEN(stop_signals) && server->stops[i]; i++)
        event_free(server->stops[i]);
    if (server->http)
        evhttp_free(server->http);
    if (server->base)
        event_base_free(server->base);
    free(server);
}

int view_server_listen(struct view_server *server, int port, struct error *err)
{
    const unsigned options = LEV_OPT_REUSEABLE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_CLOSE_ON_FREE;
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    struct evconnlistener *listener = evconnlistener_new_bind(
        server->base, NULL, NULL, options, -1, (struct sockaddr *)&address, sizeof(address));

    if (!listener)
        return error_system(err, "cannot listen on 127.0.0.1:%d", port);
    if (getsockname(evconnlistener_get_fd(listener), (struct sockaddr *)&address, &size) == 0 &&
        evhttp_bind_listener(server->http, listener))
        return ntohs(address.sin_port);
    evconnlistener_free(listener);
    return error_no_memory(err);
}

int view_server_run(struct view_server *server, struct error *err)
{
    return event_base_dispatch(server->base) < 0 ? error_system(err, "cannot go on serving") : 0;
}
