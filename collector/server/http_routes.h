/* Serves /healthz, /livez, /metrics and /jobs/JOB.json.gz, on a thread of its own. Whatever names a
 * job or a host takes the read-only token, and leaves this host only under TLS. */
#ifndef COLLECTOR_SERVER_HTTP_ROUTES_H
#define COLLECTOR_SERVER_HTTP_ROUTES_H

#include "base/net/address.h"

#define HTTP_DEFAULT_PORT 7318

struct http_routes;

struct http_routes_options {
    const char *directory;
    const char *token; /* the collector's, which gives the read-only one and the certificate */
    bool totals_need_token;
};

/* What only the intake's thread can write. */
enum http_page {
    HTTP_PAGE_PROBLEM, /* why no agent could be taken now, or empty */
    HTTP_PAGE_TOTALS,
    HTTP_PAGE_METRICS,
    HTTP_PAGE_COUNT,
};

typedef void http_page_writer(void *context, enum http_page page, struct buffer *out);

/* Sets the port of `local` if that is 0. Borrows the options' strings. */
int http_routes_start(struct endpoint *local, const struct http_routes_options *options,
                      struct http_routes **out, struct error *err);
void http_routes_stop(struct http_routes *http);

/* Tells that the collector is at work, and has it write the pages that requests wait for. */
void http_routes_poll(struct http_routes *http, http_page_writer *write_page, void *context);

#endif
