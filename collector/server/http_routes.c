#include "collector/server/http_routes.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/text.h"
#include "collector/http/server.h"
#include "collector/job/job.h"
#include "collector/server/retention.h"
#include "proto/tls/files.h"

/* If the server's loop has not polled for BUSY_NS, requests stop waiting for it. After STUCK_NS it
 * counts as stuck, as on a file system that hangs. */
#define BUSY_NS (3 * NS_PER_S)
#define STUCK_NS (60 * NS_PER_S)

/* Requests within this time share one page, so that they cannot keep the server's loop busy. */
#define FRESH_NS (500 * NS_PER_MS)

#define BEARER "Bearer "

struct cached_page {
    struct buffer text;
    int64_t written_ns; /* or 0 */
    bool is_wanted;
};

struct http_routes {
    struct http_routes_options options;
    struct token_text read_only_token;
    SSL_CTX *tls; /* NULL if TLS is off */
    struct http_server *server;
    pthread_t thread;
    /* Both are read and written relaxed: they publish no other data. */
    atomic_bool is_running;
    _Atomic int64_t polled_ns;

    pthread_mutex_t lock; /* guards the pages */
    struct cached_page pages[HTTP_PAGE_COUNT];
};

static int64_t since_poll_ns(struct http_routes *http)
{
    return clock_now_ns() - atomic_load_explicit(&http->polled_ns, memory_order_relaxed);
}

/* Makes the page the reply's body if it is fresh. Otherwise asks the server's thread to write it,
 * and returns HTTP_LATER. */
static enum http_status add_page(struct http_routes *http, enum http_page which,
                                 struct http_reply *reply)
{
    struct cached_page *page = &http->pages[which];

    pthread_mutex_lock(&http->lock);
    bool is_fresh = page->written_ns && clock_now_ns() - page->written_ns < FRESH_NS;

    page->is_wanted = !is_fresh;
    if (is_fresh) {
        buffer_add(&reply->body, page->text.data, page->text.size);
        reply->body.failed |= page->text.failed;
    }
    pthread_mutex_unlock(&http->lock);
    if (is_fresh)
        return HTTP_OK;
    if (since_poll_ns(http) < BUSY_NS)
        return HTTP_LATER;
    return http_say(reply, HTTP_UNAVAILABLE, "the collector is busy; try again");
}

/* Checks the read-only token. Returns HTTP_OK, or the status of the refusal that it has written. */
static enum http_status check_token(const struct http_routes *http,
                                    const struct http_request *request, struct http_reply *reply)
{
    const char *header = http_find_header(request, "Authorization");

    if (http->tls && !request->is_encrypted && !http_is_local(request))
        return http_say(reply, HTTP_FORBIDDEN,
                        "from another host, send a token only with https:// on this port; "
                        "'collector token --authority' prints the certificate to trust");
    reply->is_trusted = header && !strncasecmp(header, BEARER, strlen(BEARER)) &&
                        token_equal(header + strlen(BEARER), http->read_only_token.text);
    if (reply->is_trusted)
        return HTTP_OK;
    buffer_add_string(&reply->headers, "WWW-Authenticate: Bearer\r\n");
    return http_say(reply, HTTP_UNAUTHORIZED,
                    "send 'Authorization: Bearer TOKEN' with the token that 'collector token "
                    "--read-only' prints; no other token works here");
}

static enum http_status answer_health(struct http_routes *http, struct http_reply *reply)
{
    enum http_status status = add_page(http, HTTP_PAGE_PROBLEM, reply);

    if (status != HTTP_OK)
        return status;
    /* The body already holds the problem, and lacks only the newline. */
    return reply->body.size ? http_say(reply, HTTP_UNAVAILABLE, "")
                            : http_say(reply, HTTP_OK, "ok");
}

static enum http_status answer_liveness(struct http_routes *http, struct http_reply *reply)
{
    if (since_poll_ns(http) > STUCK_NS)
        return http_say(reply, HTTP_UNAVAILABLE, "the collector is stuck");
    return http_say(reply, HTTP_OK, "ok");
}

static enum http_status answer_metrics(struct http_routes *http, const struct http_request *request,
                                       struct http_reply *reply)
{
    bool is_open = !http->options.totals_need_token && !http_find_header(request, "Authorization");
    enum http_status status = is_open ? HTTP_OK : check_token(http, request, reply);

    if (status == HTTP_OK)
        status = add_page(http, is_open ? HTTP_PAGE_TOTALS : HTTP_PAGE_METRICS, reply);
    if (status == HTTP_OK)
        buffer_add_string(&reply->headers,
                          "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n");
    return status;
}

static int open_timeline(const struct http_routes *http, const char *name)
{
    struct stat status;

    if (!text_ends_with(name, RETENTION_EXTENSION))
        return -1;
    struct path job = retention_name(name);

    if (!job_is_valid_name(job.text))
        return -1;
    struct path timeline = retention_timeline(http->options.directory, job.text);

    if (stat(timeline.text, &status) < 0 || !S_ISREG(status.st_mode))
        return -1;
    return open(timeline.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

static enum http_status answer_download(const struct http_routes *http,
                                        const struct http_request *request, const char *name,
                                        struct http_reply *reply)
{
    enum http_status status = check_token(http, request, reply);

    if (status != HTTP_OK)
        return status;
    if ((reply->file_fd = open_timeline(http, name)) < 0)
        return http_say(reply, HTTP_NOT_FOUND,
                        "no such timeline; 'collector status' lists the jobs");
    buffer_add_string(&reply->headers, "Content-Type: application/gzip\r\n");
    return HTTP_OK;
}

static enum http_status answer(void *context, const struct http_request *request,
                               struct http_reply *reply)
{
    struct path path = path_format("%.*s", (int)strcspn(request->target, "?"), request->target);

    if (strcmp(request->method, "GET") != 0 && strcmp(request->method, "HEAD") != 0) {
        buffer_add_string(&reply->headers, "Allow: GET, HEAD\r\n");
        return http_say(reply, HTTP_BAD_METHOD, "everything here is read with GET");
    }
    if (!strcmp(path.text, "/healthz"))
        return answer_health(context, reply);
    if (!strcmp(path.text, "/livez"))
        return answer_liveness(context, reply);
    if (!strcmp(path.text, "/metrics"))
        return answer_metrics(context, request, reply);
    if (text_after(path.text, "/jobs/"))
        return answer_download(context, request, text_after(path.text, "/jobs/"), reply);
    return http_say(reply, HTTP_NOT_FOUND,
                    "there are /healthz, /livez, /metrics and /jobs/JOB.json.gz");
}

static void *thread_main(void *context)
{
    struct http_routes *http = context;

    while (atomic_load_explicit(&http->is_running, memory_order_relaxed))
        http_server_poll(http->server);
    return NULL;
}

/* Uses the certificate that agents see, but asks for no client certificate: the token is enough. */
static int set_up_tls(struct http_routes *http, struct error *err)
{
    struct tls_settings settings = {0};
    struct token_keys keys;
    int rc = token_open(http->options.token, &keys, err);

    if (rc == 0)
        rc = tls_load(&settings, &keys, TLS_SERVER, err);
    if (rc == 0 && (rc = tls_files_server(&settings, &http->tls, err)) == 0) {
        SSL_CTX_set_alpn_select_cb(http->tls, NULL, NULL);
        SSL_CTX_set_verify(http->tls, SSL_VERIFY_NONE, NULL);
    }
    tls_free(&settings);
    return rc;
}

int http_routes_start(struct endpoint *local, const struct http_routes_options *options,
                      struct http_routes **out, struct error *err)
{
    struct http_routes *http = malloc(sizeof(*http));

    if (!http)
        return error_no_memory(err);
    *http = (struct http_routes){*options, .polled_ns = clock_now_ns()};
    pthread_mutex_init(&http->lock, NULL);
    int rc = token_for_http(options->token, &http->read_only_token, err);

    if (rc == 0 && tls_mode() != TLS_OFF)
        rc = set_up_tls(http, err);
    if (rc == 0)
        rc = http_server_open(local, http->tls, answer, http, &http->server, err);
    http->is_running = rc == 0;
    if (rc == 0 && pthread_create(&http->thread, NULL, thread_main, http) != 0) {
        http->is_running = false;
        rc = error_no_memory(err);
    }
    if (rc < 0)
        http_routes_stop(http);
    else
        *out = http;
    return rc;
}

void http_routes_stop(struct http_routes *http)
{
    if (!http)
        return;
    if (atomic_exchange_explicit(&http->is_running, false, memory_order_relaxed))
        pthread_join(http->thread, NULL);
    http_server_close(http->server);
    SSL_CTX_free(http->tls);
    pthread_mutex_destroy(&http->lock);
    for (size_t i = 0; i < HTTP_PAGE_COUNT; i++)
        buffer_free(&http->pages[i].text);
    free(http);
}

void http_routes_poll(struct http_routes *http, http_page_writer *write_page, void *context)
{
    atomic_store_explicit(&http->polled_ns, clock_now_ns(), memory_order_relaxed);
    for (enum http_page which = 0; which < HTTP_PAGE_COUNT; which++) {
        struct cached_page *page = &http->pages[which];
        struct buffer text = {0};

        pthread_mutex_lock(&http->lock);
        bool is_wanted = page->is_wanted;
        pthread_mutex_unlock(&http->lock);
        if (!is_wanted)
            continue;
        write_page(context, which, &text);
        pthread_mutex_lock(&http->lock);
        buffer_free(&page->text);
        *page = (struct cached_page){text, .written_ns = clock_now_ns()};
        pthread_mutex_unlock(&http->lock);
    }
}
