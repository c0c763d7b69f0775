/* Serves /healthz, /livez, /metrics and /jobs/JOB.json.gz, on a thread of its own. Anything that
 * names a job or a host needs the read-only token, and is sent to another host only over TLS. */
#ifndef COLLECTOR_SERVER_HTTP_ROUTES_H
#define COLLECTOR_SERVER_HTTP_ROUTES_H

#include "base/net/address.h"

#define HTTP_DEFAULT_PORT 7318

struct http_routes;

struct http_routes_options {
    const char *directory;
    const char *token; /* the collector's; the read-only token and certificate derive from it */
    bool totals_need_token;
};

/* The pages that need the jobs' state, which only the server's thread may read. */
enum http_page {
    HTTP_PAGE_PROBLEM, /* why no agent could be accepted now, or empty */
    HTTP_PAGE_TOTALS,
    HTTP_PAGE_METRICS,
    HTTP_PAGE_COUNT,
};

typedef void http_page_writer(void *context, enum http_page page, struct buffer *out);

/* Starts the thread. Sets the port of `local` if that is 0. Borrows the options' strings. */
int http_routes_start(struct endpoint *local, const struct http_routes_options *options,
                      struct http_routes **out, struct error *err);
void http_routes_stop(struct http_routes *http);

/* Call it from the server's loop. It shows /livez that the loop is alive, and calls `write_page`
 * for each page that a request is waiting for. */
void http_routes_poll(struct http_routes *http, http_page_writer *write_page, void *context);

#endif
