/* Turns the node agents' samples of the job's TCP sockets into samples of links. These show the
 * traffic of any library, also inside collectives. A peer's address is looked up among those at
 * which the job's hosts had traffic, so traffic to anything else is left out. Not thread-safe. */
#ifndef ANALYSIS_LINKS_SOCKET_LINKS_H
#define ANALYSIS_LINKS_SOCKET_LINKS_H

#include "analysis/links/links.h"

/* Set `sorter`, which must hold nothing else; the rest starts as zeroes. */
struct socket_links {
    struct sorter *sorter;
    struct map hosts; /* by the hash of an address: 1 + its host, or 0 if several have it */
};

/* Destroys the sorter too. */
void socket_links_free(struct socket_links *sockets);

/* Takes an event of CATEGORY_SAMPLE. */
int socket_links_add(struct socket_links *sockets, const struct trace *trace,
                     const struct event *event, struct error *err);

/* After all events: adds the samples to `links`. */
int socket_links_run(struct socket_links *sockets, struct links *links, struct error *err);

#endif
