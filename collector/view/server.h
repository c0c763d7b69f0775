/* An HTTP server on loopback that gives one file to Perfetto's page. A request must come from a
 * process of this user, name the secret path, and not come from another site's page. */
#ifndef COLLECTOR_VIEW_SERVER_H
#define COLLECTOR_VIEW_SERVER_H

#include "collector/http/server.h"

/* Set the first three, which stay borrowed, and leave the rest zero. */
struct view_server {
    int fd;             /* of the file to serve */
    const char *path;   /* the secret URL path, starting with a slash */
    const char *origin; /* of Perfetto's page */
    struct http_server *http;
    bool has_warned;
};

/* Listens on 127.0.0.1; port 0 picks a free one. Returns the port, or an error such as -EADDRINUSE.
 * It takes over the process's handlers for SIGINT, SIGTERM, SIGHUP and SIGPIPE. */
int view_server_listen(struct view_server *server, int port, struct error *err);

/* Serves on the calling thread until one of the first three signals arrives, then closes the
 * listener. */
void view_server_run(struct view_server *server);

#endif
