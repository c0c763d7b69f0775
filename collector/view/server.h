/* Hands one file to Perfetto's page, over HTTP on loopback. A request must come from a process of
 * this user, name the secret path, and not come from another site's page. */
#ifndef COLLECTOR_VIEW_SERVER_H
#define COLLECTOR_VIEW_SERVER_H

#include "base/error.h"

struct view_server;

/* Borrows all. `path` starts with a slash, and `origin` is that of the page. Destroy *out even if
 * this fails. */
int view_server_create(int fd, const char *path, const char *origin, struct view_server **out,
                       struct error *err);
void view_server_destroy(struct view_server *server);

/* Port 0 is any that is free. Returns the port, or an error such as -EADDRINUSE. */
int view_server_listen(struct view_server *server, int port, struct error *err);

/* Until SIGINT, SIGTERM or SIGHUP. */
void view_server_run(struct view_server *server);

#endif
