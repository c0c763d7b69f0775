#include "collector/view/server.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

static volatile sig_atomic_t is_stopping;

/* Returns the uid that owns the open TCP socket with these ends, or -1. `table` is /proc/net/tcp or
 * tcp6, and `prefix` is what comes before each IPv4 address there. */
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

        /* Skip a closed socket: it has no inode, and appears to belong to root. */
        if (at && sscanf(at + strlen(ends), "%*s %*s %*s %*s %15s %*s %23s", uid, inode) == 2 &&
            strcmp(inode, "0") != 0)
            owner = strtol(uid, NULL, 10);
    }
    if (file)
        fclose(file);
    return owner;
}

/* The secret path is not enough, since other users can see it in the browser's command line. A
 * connection that SSH forwards is made as the user. Root is allowed, since it can read the file
 * anyway. */
static bool is_from_this_user(const struct http_request *request)
{
    const struct sockaddr_in *ours = &request->local.v4, *theirs = &request->peer.v4;
    long owner = find_owner("/proc/net/tcp", "", theirs, ours);
    char mapped[32];

    snprintf(mapped, sizeof(mapped), "%024X", htonl(0xffff));
    if (owner < 0)
        owner = find_owner("/proc/net/tcp6", mapped, theirs, ours);
    return owner == 0 || owner == (long)geteuid();
}

/* Guards against DNS rebinding: any other Host is a site that resolved its name to loopback. */
static bool is_for_loopback(const struct http_request *request)
{
    const char *host = http_find_header(request, "Host");

    if (!host)
        return false;
    const char *rest = text_after(host, *host == 'l' ? "localhost" : "127.0.0.1");

    return rest && (!*rest || *rest == ':');
}

static enum http_status check_access(struct view_server *server, const struct http_request *request)
{
    const char *origin = http_find_header(request, "Origin");

    /* Perfetto also probes this port for a trace processor, so other paths are no cause to warn. */
    if (strcmp(request->target, server->path) != 0)
        return HTTP_NOT_FOUND;
    if (!is_for_loopback(request) || (origin && strcmp(origin, server->origin) != 0))
        return HTTP_FORBIDDEN;
    if (is_from_this_user(request))
        return HTTP_OK;
    if (!server->has_warned)
        log_warning("refused a request that did not come from a process of yours; run the "
                    "browser, or log in with SSH, as the user who runs this");
    server->has_warned = true;
    return HTTP_FORBIDDEN;
}

static enum http_status handle_request(void *context, const struct http_request *request,
                                       struct http_reply *reply)
{
    struct view_server *server = context;
    bool wants_file = !strcmp(request->method, "GET") || !strcmp(request->method, "HEAD");
    enum http_status status = check_access(server, request);

    if (status != HTTP_OK)
        return status;
    if (!wants_file && strcmp(request->method, "OPTIONS") != 0)
        return HTTP_BAD_METHOD;
    if (wants_file && (reply->file_fd = fcntl(server->fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return HTTP_UNAVAILABLE;
    reply->is_trusted = true;
    buffer_printf(&reply->headers,
                  "Access-Control-Allow-Origin: %s\r\n"
                  "Access-Control-Allow-Private-Network: true\r\n"
                  "Content-Type: application/octet-stream\r\n"
                  "X-Content-Type-Options: nosniff\r\n"
                  "Cache-Control: no-store\r\n",
                  server->origin);
    return HTTP_OK;
}

static void stop(int number)
{
    (void)number;
    is_stopping = true;
}

int view_server_listen(struct view_server *server, int port, struct error *err)
{
    struct endpoint local = {
        .v4 = {AF_INET, htons((uint16_t)port), .sin_addr = {htonl(INADDR_LOOPBACK)}},
        .size = sizeof(local.v4)};

    signal(SIGPIPE, SIG_IGN);
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    signal(SIGHUP, stop);
    int rc = http_server_open(&local, NULL, handle_request, server, &server->http, err);

    return rc < 0 ? rc : endpoint_port(&local);
}

void view_server_run(struct view_server *server)
{
    while (!is_stopping)
        http_server_poll(server->http);
    http_server_close(server->http);
}
