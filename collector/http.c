#include "collector/http.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/keyvalq_struct.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "collector/archive.h"
#include "collector/run.h"

#define HTTP_UNAUTHORIZED 401
#define HTTP_REFUSED 403

#define MAX_HEADER_BYTES 8192
#define IDLE_TIMEOUT_S 30
#define WAKE_EVERY_US 100000

/* A loop that has not come round for this long is stuck, as on a file system that hangs. */
#define STUCK_NS (60 * NS_PER_S)

/* Requests that come this close share one rendering, so that they cannot keep intake busy. */
#define FRESH_NS (500 * NS_PER_MS)
#define RENDER_WAIT_NS (3 * NS_PER_S)

struct http {
    struct http_options options;
    struct event_base *base;
    struct evhttp *server;
    pthread_t thread;
    bool has_thread;

    pthread_mutex_t lock; /* for the rest */
    bool is_stopping, wants_metrics;
    int64_t tended_ns, published_ns;
    struct buffer metrics;
};

static void set_header(struct evhttp_request *request, const char *name, const char *value)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), name, value);
}

static void say(struct evhttp_request *request, int status, const char *line)
{
    set_header(request, "Content-Type", "text/plain; charset=utf-8");
    evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", line);
    evhttp_send_reply(request, status, NULL, NULL);
}

/* Takes the same time wherever the two differ. */
static bool is_token(const char *given, const char *token)
{
    volatile unsigned difference = 0;

    if (!given || strlen(given) != strlen(token))
        return false;
    for (size_t i = 0; token[i]; i++)
        difference |= (unsigned)(given[i] ^ token[i]);
    return !difference;
}

/* Answers the request if it is refused. */
static bool admits(const struct http *http, struct evhttp_request *request)
{
    const char *header =
        evhttp_find_header(evhttp_request_get_input_headers(request), "Authorization");

    if (header && is_token(text_after(header, "Bearer "), http->options.token))
        return true;
    set_header(request, "WWW-Authenticate", "Bearer");
    say(request, HTTP_UNAUTHORIZED, "send the header 'Authorization: Bearer TOKEN'");
    return false;
}

static void answer_health(struct http *http, struct evhttp_request *request)
{
    pthread_mutex_lock(&http->lock);
    bool is_stuck = clock_now_ns() - http->tended_ns > STUCK_NS;
    pthread_mutex_unlock(&http->lock);
    say(request, is_stuck ? HTTP_SERVUNAVAIL : HTTP_OK, is_stuck ? "intake is stuck" : "ok");
}

static bool copy_metrics(struct http *http, int64_t since_ns, struct evbuffer *out)
{
    pthread_mutex_lock(&http->lock);
    bool is_fresh = http->published_ns && http->published_ns >= since_ns;

    http->wants_metrics = !is_fresh;
    if (is_fresh)
        evbuffer_add(out, http->metrics.data, http->metrics.size);
    pthread_mutex_unlock(&http->lock);
    return is_fresh;
}

static void answer_metrics(struct http *http, struct evhttp_request *request)
{
    int64_t asked_ns = clock_now_ns();

    if (http->options.metrics_need_token && !admits(http, request))
        return;
    while (!copy_metrics(http, asked_ns - FRESH_NS, evhttp_request_get_output_buffer(request))) {
        if (clock_now_ns() - asked_ns > RENDER_WAIT_NS) {
            say(request, HTTP_SERVUNAVAIL, "intake is busy; try again");
            return;
        }
        clock_sleep_ns(2 * NS_PER_MS);
    }
    set_header(request, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
    evhttp_send_reply(request, HTTP_OK, NULL, NULL);
}

static int open_timeline(const struct http *http, const char *name)
{
    if (!text_ends_with(name, ARCHIVE_EXTENSION))
        return -1;
    struct path job = path_format("%.*s", (int)(strlen(name) - strlen(ARCHIVE_EXTENSION)), name);

    return run_is_job_name(job.text)
               ? open(archive_timeline(http->options.directory, job.text).text,
                      O_RDONLY | O_CLOEXEC | O_NONBLOCK)
               : -1;
}

/* Takes the descriptor. The file goes from the disk to the socket, never whole into memory. */
static bool add_file(struct evbuffer *out, int fd)
{
    struct stat status;
    struct evbuffer_file_segment *file =
        fstat(fd, &status) == 0 && S_ISREG(status.st_mode)
            ? evbuffer_file_segment_new(fd, 0, status.st_size, EVBUF_FS_CLOSE_ON_FREE)
            : NULL;

    if (!file) {
        close(fd);
        return false;
    }
    evbuffer_set_flags(out, EVBUFFER_FLAG_DRAINS_TO_FD);
    bool added = evbuffer_add_file_segment(out, file, 0, status.st_size) == 0;

    if (added)
        evbuffer_file_segment_free(file);
    return added;
}

static void answer_download(struct http *http, struct evhttp_request *request, const char *name)
{
    if (http->options.uses_tls) {
        say(request, HTTP_REFUSED, "this collector uses TLS; run 'collector download JOB'");
        return;
    }
    if (!admits(http, request))
        return;
    int fd = open_timeline(http, name);

    if (fd < 0 || !add_file(evhttp_request_get_output_buffer(request), fd)) {
        say(request, HTTP_NOTFOUND, "no such timeline; 'collector status' lists the jobs");
        return;
    }
    set_header(request, "Content-Type", "application/gzip");
    evhttp_send_reply(request, HTTP_OK, NULL, NULL);
}

static void on_request(struct evhttp_request *request, void *context)
{
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));

    path = path ? path : "";
    if (!strcmp(path, "/healthz"))
        answer_health(context, request);
    else if (!strcmp(path, "/metrics"))
        answer_metrics(context, request);
    else if (text_after(path, "/jobs/"))
        answer_download(context, request, text_after(path, "/jobs/"));
    else
        say(request, HTTP_NOTFOUND, "there are /healthz, /metrics and /jobs/JOB.json.gz");
}

static void *run(void *context)
{
    struct http *http = context;

    for (bool is_stopping = false; !is_stopping;) {
        event_base_loopexit(http->base, &(struct timeval){.tv_usec = WAKE_EVERY_US});
        event_base_dispatch(http->base);
        pthread_mutex_lock(&http->lock);
        is_stopping = http->is_stopping;
        pthread_mutex_unlock(&http->lock);
    }
    return NULL;
}

static int start_listening(struct http *http, struct endpoint *local, struct error *err)
{
    int fd = endpoint_bind(local, SOCK_STREAM);
    int rc = MIN(fd, 0);

    if (rc == 0 &&
        (listen(fd, SOMAXCONN) < 0 || getsockname(fd, &local->any, &local->size) < 0 ||
         evutil_make_socket_nonblocking(fd) < 0 || evhttp_accept_socket(http->server, fd) < 0)) {
        rc = error_from_errno();
        close(fd);
    }
    return rc == 0 ? 0
                   : error_set(err, rc, "cannot listen on %s: %s", endpoint_format(local).text,
                               strerror(-rc));
}

int http_start(struct endpoint *local, const struct http_options *options, struct http **out,
               struct error *err)
{
    struct http *http = malloc(sizeof(*http));

    if (!http)
        return error_no_memory(err);
    *http = (struct http){*options, event_base_new(), .tended_ns = clock_now_ns()};
    pthread_mutex_init(&http->lock, NULL);
    http->server = http->base ? evhttp_new(http->base) : NULL;
    int rc = http->server ? start_listening(http, local, err) : error_no_memory(err);

    if (rc == 0) {
        evhttp_set_allowed_methods(http->server, EVHTTP_REQ_GET);
        evhttp_set_max_headers_size(http->server, MAX_HEADER_BYTES);
        evhttp_set_max_body_size(http->server, 0);
        evhttp_set_timeout(http->server, IDLE_TIMEOUT_S);
        evhttp_set_gencb(http->server, on_request, http);
        http->has_thread = pthread_create(&http->thread, NULL, run, http) == 0;
        rc = http->has_thread ? 0 : error_no_memory(err);
    }
    if (rc < 0)
        http_stop(http);
    else
        *out = http;
    return rc;
}

void http_stop(struct http *http)
{
    if (!http)
        return;
    pthread_mutex_lock(&http->lock);
    http->is_stopping = true;
    pthread_mutex_unlock(&http->lock);
    if (http->has_thread)
        pthread_join(http->thread, NULL);
    if (http->server)
        evhttp_free(http->server);
    if (http->base)
        event_base_free(http->base);
    pthread_mutex_destroy(&http->lock);
    buffer_free(&http->metrics);
    free(http);
}

bool http_tend(struct http *http)
{
    pthread_mutex_lock(&http->lock);
    http->tended_ns = clock_now_ns();
    bool wants_metrics = http->wants_metrics;
    pthread_mutex_unlock(&http->lock);
    return wants_metrics;
}

void http_publish(struct http *http, struct buffer *metrics)
{
    pthread_mutex_lock(&http->lock);
    buffer_free(&http->metrics);
    http->metrics = *metrics;
    http->published_ns = metrics->failed ? 0 : clock_now_ns();
    http->wants_metrics = false;
    pthread_mutex_unlock(&http->lock);
    *metrics = (struct buffer){0};
}
