/* Serves /healthz, /metrics and /jobs/JOB.json.gz, on a thread of its own. */
#ifndef COLLECTOR_HTTP_H
#define COLLECTOR_HTTP_H

#include "proto/address.h"

#define HTTP_DEFAULT_PORT 7318

struct http;

struct http_options {
    const char *directory;
    const char *token;
    bool uses_tls;           /* so neither a timeline nor the token may pass here, in the clear */
    bool metrics_need_token; /* as downloads always do */
};

/* Sets the port of `local` if that is 0. Borrows the options' strings. */
int http_start(struct endpoint *local, const struct http_options *options, struct http **out,
               struct error *err);
void http_stop(struct http *http);

/* Tells that the collector is at work, which /healthz reports. Returns whether a request is waiting
 * for http_publish(). */
bool http_tend(struct http *http);

/* Takes the buffer's contents as the metrics. */
void http_publish(struct http *http, struct buffer *metrics);

#endif
