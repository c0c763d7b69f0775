#include "collector/http/server.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/text.h"

/* Allow one connection for this many descriptors of the process's limit. A download takes two. */
#define FILES_PER_CONNECTION 32
#define MIN_CONNECTIONS 4
#define MAX_CONNECTIONS 256

#define MAX_HEAD_BYTES (16 << 10)
#define CHUNK_BYTES (256 << 10)

/* Time limits: for a whole request, however slowly it arrives, and for a reply without progress. */
#define REQUEST_NS (10 * NS_PER_S)
#define STALLED_NS (120 * NS_PER_S)

#define POLL_MS 100
#define ASK_AGAIN_MS 2

/* RFC 8446: the type of a TLS handshake record. No HTTP method begins with this byte. */
#define TLS_FIRST_BYTE 22

enum http_stage {
    STAGE_FREE,
    STAGE_READING,
    STAGE_ANSWERING,
    STAGE_WRITING,
    STAGE_CLOSING, /* closing with a request's body unread would reset the connection */
};

struct http_connection {
    enum http_stage stage;
    int fd;
    SSL *ssl;     /* or NULL */
    short awaits; /* POLLIN or POLLOUT */
    int64_t opened_ns, deadline_ns;
    size_t siblings; /* other connections from the same address */

    struct buffer head;
    struct http_request request; /* points into `head` */

    bool is_trusted;
    struct buffer out;
    size_t sent_bytes; /* of `out` */
    int file_fd;
    int64_t file_offset, file_bytes;
};

struct http_server {
    int listener;
    int64_t accept_after_ns;
    SSL_CTX *tls;
    http_handler *handler;
    void *context;
    size_t downloads, max_downloads;
    struct http_connection *end;
    struct http_connection connections[];
};

static bool is_same_host(const struct endpoint *a, const struct endpoint *b)
{
    if (a->any.sa_family == AF_INET)
        return a->v4.sin_addr.s_addr == b->v4.sin_addr.s_addr;
    return IN6_ARE_ADDR_EQUAL(&a->v6.sin6_addr, &b->v6.sin6_addr);
}

bool http_is_local(const struct http_request *request)
{
    const struct endpoint *peer = &request->peer;

    if (is_same_host(peer, &request->local))
        return true;
    if (peer->any.sa_family == AF_INET)
        return ntohl(peer->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_V4MAPPED(&peer->v6.sin6_addr) &&
           peer->v6.sin6_addr.s6_addr[12] == IN_LOOPBACKNET;
}

const char *http_find_header(const struct http_request *request, const char *name)
{
    size_t size = strlen(name);

    for (const char *line = request->headers; *line; line += strlen(line) + 1) {
        if (!strncasecmp(line, name, size) && line[size] == ':')
            return line + size + 1 + strspn(line + size + 1, " \t");
    }
    return NULL;
}

enum http_status http_say(struct http_reply *reply, enum http_status status, const char *line)
{
    buffer_add_string(&reply->headers, "Content-Type: text/plain; charset=utf-8\r\n");
    buffer_printf(&reply->body, "%s\n", line);
    return status;
}

static void end_download(struct http_server *server, struct http_connection *c)
{
    if (c->file_fd < 0)
        return;
    close(c->file_fd);
    c->file_fd = -1;
    server->downloads--;
}

static void drop(struct http_server *server, struct http_connection *c)
{
    c->stage = STAGE_FREE;
    for (struct http_connection *other = server->connections; other < server->end; other++) {
        if (other->stage != STAGE_FREE && is_same_host(&other->request.peer, &c->request.peer))
            other->siblings--;
    }
    end_download(server, c);
    SSL_free(c->ssl);
    close(c->fd);
    buffer_free(&c->head);
    buffer_free(&c->out);
}

/* Reads for POLLIN, and writes for POLLOUT. Returns the count, 0 if it has to wait, or -1 if the
 * connection has ended. */
static ssize_t transfer(struct http_connection *c, short direction, char *bytes, size_t size)
{
    c->awaits = direction;
    if (!c->ssl) {
        ssize_t count = direction == POLLIN ? read(c->fd, bytes, size) : write(c->fd, bytes, size);

        if (count > 0)
            return count;
        return count < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -1;
    }
    int most = (int)MIN(size, CHUNK_BYTES);

    ERR_clear_error();
    int count =
        direction == POLLIN ? SSL_read(c->ssl, bytes, most) : SSL_write(c->ssl, bytes, most);

    if (count > 0)
        return count;
    int why = SSL_get_error(c->ssl, count);

    c->awaits = why == SSL_ERROR_WANT_WRITE ? POLLOUT : POLLIN;
    return why == SSL_ERROR_WANT_READ || why == SSL_ERROR_WANT_WRITE ? 0 : -1;
}

/* Peeks at the first byte, and starts TLS if the client does. Returns as transfer() does. */
static ssize_t start_tls_if_asked(const struct http_server *server, struct http_connection *c)
{
    char first;
    ssize_t count = recv(c->fd, &first, 1, MSG_PEEK);

    if (count <= 0)
        return count < 0 && errno == EAGAIN ? 0 : -1;
    if (first != TLS_FIRST_BYTE)
        return 1;
    if (!server->tls || !(c->ssl = SSL_new(server->tls)) || !SSL_set_fd(c->ssl, c->fd))
        return -1;
    SSL_set_accept_state(c->ssl);
    c->request.is_encrypted = true;
    return 1;
}

/* Splits the head in place into strings without trailing space, up to the empty line. Leaves the
 * method NULL if the first line is not a request line. */
static void parse_head(char *head, struct http_request *request)
{
    char *to = head;

    for (char *rest = head, *line; (line = strsep(&rest, "\n"));) {
        size_t size = strlen(line);

        while (size && strchr("\r\t ", line[size - 1]))
            size--;
        memmove(to, line, size);
        to[size] = '\0';
        to += size + 1;
        if (!size)
            break;
    }
    request->headers = head + strlen(head) + 1;
    const char *method = strsep(&head, " ");

    request->target = strsep(&head, " ");
    if (head && text_after(head, "HTTP/1."))
        request->method = method;
}

/* The steps of a connection follow. Each returns false when the connection must be dropped. */

static bool read_request(const struct http_server *server, struct http_connection *c)
{
    ssize_t count = c->ssl || c->head.size ? 1 : start_tls_if_asked(server, c);

    while (count > 0 && c->head.size < MAX_HEAD_BYTES) {
        size_t room = MAX_HEAD_BYTES - c->head.size;

        if (!buffer_reserve(&c->head, room))
            return false;
        count = transfer(c, POLLIN, c->head.data + c->head.size, room);
        c->head.size += (size_t)MAX(count, 0);
        char *head = c->head.data;

        head[c->head.size] = '\0';
        if (strstr(head, "\n\r\n") || strstr(head, "\n\n")) {
            parse_head(head, &c->request);
            break;
        }
    }
    if (count > 0)
        c->stage = STAGE_ANSWERING;
    return count >= 0;
}

static const char *phrase_of(enum http_status status)
{
    static const char *const phrases[] = {
        [HTTP_OK] = "OK",
        [HTTP_BAD_REQUEST] = "Bad Request",
        [HTTP_UNAUTHORIZED] = "Unauthorized",
        [HTTP_FORBIDDEN] = "Forbidden",
        [HTTP_NOT_FOUND] = "Not Found",
        [HTTP_BAD_METHOD] = "Method Not Allowed",
        [HTTP_UNAVAILABLE] = "Service Unavailable",
    };

    return phrases[status];
}

static enum http_status start_download(struct http_server *server, struct http_connection *c,
                                       struct http_reply *reply)
{
    struct stat status;

    if (server->downloads < server->max_downloads && fstat(reply->file_fd, &status) == 0) {
        server->downloads++;
        c->file_fd = reply->file_fd;
        c->file_bytes = status.st_size;
        return HTTP_OK;
    }
    close(reply->file_fd);
    reply->headers.size = 0;
    buffer_add_string(&reply->headers, "Retry-After: 5\r\n");
    return http_say(reply, HTTP_UNAVAILABLE, "too many downloads are under way; try again");
}

static bool answer(struct http_server *server, struct http_connection *c)
{
    struct http_reply reply = {.file_fd = -1};
    const char *method = c->request.method;
    enum http_status status =
        method ? server->handler(server->context, &c->request, &reply)
               : http_say(&reply, HTTP_BAD_REQUEST, "the request is malformed or too long");

    if (reply.file_fd >= 0)
        status = start_download(server, c, &reply);
    if (status != HTTP_LATER) {
        buffer_printf(&c->out,
                      "HTTP/1.1 %d %s\r\nContent-Length: %lld\r\nConnection: close\r\n%s\r\n",
                      status, phrase_of(status), (long long)reply.body.size + c->file_bytes,
                      buffer_string(&reply.headers));
        if (method && !strcmp(method, "HEAD"))
            end_download(server, c);
        else
            buffer_add(&c->out, reply.body.data, reply.body.size);
        c->is_trusted = reply.is_trusted;
        c->stage = STAGE_WRITING;
    }
    bool is_complete = !reply.headers.failed && !reply.body.failed && !c->out.failed;

    buffer_free(&reply.headers);
    buffer_free(&reply.body);
    return is_complete;
}

static bool read_next_chunk(struct http_connection *c)
{
    size_t size = (size_t)MIN(c->file_bytes - c->file_offset, CHUNK_BYTES);

    c->out.size = c->sent_bytes = 0;
    if (!buffer_reserve(&c->out, size) ||
        file_read_at(c->file_fd, c->out.data, size, c->file_offset) != (ssize_t)size)
        return false;
    c->out.size = size;
    c->file_offset += (int64_t)size;
    return true;
}

/* Writes only once, so that a fast download leaves the other connections their turn. */
static bool write_reply(struct http_server *server, struct http_connection *c)
{
    ssize_t count = transfer(c, POLLOUT, c->out.data + c->sent_bytes, c->out.size - c->sent_bytes);

    if (count <= 0)
        return count == 0;
    c->sent_bytes += (size_t)count;
    c->deadline_ns = clock_now_ns() + STALLED_NS;
    if (c->sent_bytes < c->out.size)
        return true;
    if (c->file_fd >= 0 && c->file_offset < c->file_bytes)
        return read_next_chunk(c);
    end_download(server, c);
    if (c->ssl)
        SSL_shutdown(c->ssl);
    shutdown(c->fd, SHUT_WR);
    c->stage = STAGE_CLOSING;
    c->awaits = POLLIN;
    c->is_trusted = false;
    c->deadline_ns = clock_now_ns() + REQUEST_NS;
    return true;
}

static bool await_closing(const struct http_connection *c)
{
    char ignored[MAX_HEAD_BYTES];
    ssize_t count = read(c->fd, ignored, sizeof(ignored));

    return count > 0 || (count < 0 && errno == EAGAIN);
}

static void advance(struct http_server *server, struct http_connection *c)
{
    bool stays = true;

    if (c->stage == STAGE_READING)
        stays = read_request(server, c);
    if (stays && c->stage == STAGE_ANSWERING)
        stays = answer(server, c);
    if (stays && c->stage == STAGE_WRITING)
        stays = write_reply(server, c);
    if (stays && c->stage == STAGE_CLOSING)
        stays = await_closing(c);
    if (!stays)
        drop(server, c);
}

/* Whether `c` should be dropped sooner than `other`. */
static bool goes_before(const struct http_connection *c, const struct http_connection *other)
{
    bool is_waiting = c->stage == STAGE_ANSWERING;

    if (c->is_trusted != other->is_trusted)
        return other->is_trusted;
    if (c->siblings != other->siblings)
        return c->siblings > other->siblings;
    if (is_waiting != (other->stage == STAGE_ANSWERING))
        return !is_waiting;
    return c->opened_ns < other->opened_ns;
}

/* Returns a free slot, or else the connection to drop. There always is one, since downloads take at
 * most half of the slots. */
static struct http_connection *choose_slot(struct http_server *server)
{
    struct http_connection *chosen = NULL;

    for (struct http_connection *c = server->connections; c < server->end; c++) {
        if (c->stage == STAGE_FREE)
            return c;
        if (c->file_fd < 0 && (!chosen || goes_before(c, chosen)))
            chosen = c;
    }
    return chosen;
}

static void accept_one(struct http_server *server)
{
    struct http_request request = {.local.size = sizeof(struct sockaddr_in6),
                                   .peer.size = sizeof(struct sockaddr_in6)};
    int fd = accept4(server->listener, &request.peer.any, &request.peer.size,
                     SOCK_NONBLOCK | SOCK_CLOEXEC);
    int64_t now_ns = clock_now_ns();

    if (fd < 0) {
        /* After an error such as EMFILE the connection stays queued, and poll() would spin. */
        if (errno != EAGAIN && errno != ECONNABORTED)
            server->accept_after_ns = now_ns + POLL_MS * NS_PER_MS;
        return;
    }
    struct http_connection *c = choose_slot(server);

    if (c->stage != STAGE_FREE)
        drop(server, c);
    getsockname(fd, &request.local.any, &request.local.size);
    *c = (struct http_connection){STAGE_READING,
                                  fd,
                                  .awaits = POLLIN,
                                  .opened_ns = now_ns,
                                  .deadline_ns = now_ns + REQUEST_NS,
                                  .request = request,
                                  .file_fd = -1};
    for (struct http_connection *other = server->connections; other < server->end; other++) {
        if (other != c && other->stage != STAGE_FREE &&
            is_same_host(&other->request.peer, &request.peer)) {
            other->siblings++;
            c->siblings++;
        }
    }
    advance(server, c);
}

void http_server_poll(struct http_server *server)
{
    struct pollfd ready[1 + MAX_CONNECTIONS] = {{server->listener, .events = POLLIN}};
    struct http_connection *polled[1 + MAX_CONNECTIONS];
    int64_t now_ns = clock_now_ns();
    int wait_ms = POLL_MS;
    nfds_t count = 1;

    if (now_ns < server->accept_after_ns)
        ready[0].fd = -1;
    for (struct http_connection *c = server->connections; c < server->end; c++) {
        if (c->stage == STAGE_ANSWERING)
            advance(server, c);
        if (c->stage != STAGE_FREE && now_ns > c->deadline_ns)
            drop(server, c);
        if (c->stage == STAGE_ANSWERING) {
            wait_ms = ASK_AGAIN_MS;
        } else if (c->stage != STAGE_FREE) {
            polled[count] = c;
            ready[count++] = (struct pollfd){c->fd, .events = c->awaits};
        }
    }
    if (poll(ready, count, wait_ms) <= 0)
        return;
    for (nfds_t i = 1; i < count; i++) {
        if (ready[i].revents)
            advance(server, polled[i]);
    }
    if (ready[0].revents)
        accept_one(server);
}

static int start_listening(struct endpoint *local)
{
    int fd = endpoint_bind(local, SOCK_STREAM);

    if (fd < 0)
        return fd;
    /* Keep the send buffer small, so that a slow download shows progress and ties up little kernel
     * memory. */
    setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){CHUNK_BYTES}, sizeof(int));
    if (fcntl(fd, F_SETFL, O_NONBLOCK) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, &local->any, &local->size) == 0)
        return fd;
    int rc = error_from_errno();

    close(fd);
    return rc;
}

int http_server_open(struct endpoint *local, SSL_CTX *tls, http_handler *handler, void *context,
                     struct http_server **out, struct error *err)
{
    struct rlimit files = {0};

    getrlimit(RLIMIT_NOFILE, &files);
    size_t capacity =
        CLAMP(files.rlim_cur / FILES_PER_CONNECTION, MIN_CONNECTIONS, MAX_CONNECTIONS);
    int fd = start_listening(local);

    if (fd < 0)
        return error_set(err, fd, "cannot listen on %s: %s", endpoint_format(local).text,
                         strerror(-fd));
    struct http_server *server =
        calloc(1, sizeof(*server) + capacity * sizeof(struct http_connection));

    if (!server) {
        close(fd);
        return error_no_memory(err);
    }
    *server = (struct http_server){fd,
                                   .tls = tls,
                                   handler,
                                   context,
                                   .max_downloads = capacity / 2,
                                   .end = server->connections + capacity};
    *out = server;
    return 0;
}

void http_server_close(struct http_server *server)
{
    if (!server)
        return;
    for (struct http_connection *c = server->connections; c < server->end; c++) {
        if (c->stage != STAGE_FREE)
            drop(server, c);
    }
    close(server->listener);
    free(server);
}
