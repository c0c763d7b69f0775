/* A collector's jobs, nodes and slowest links: as JSON at the collector, and from that as text. */
#ifndef COLLECTOR_SERVER_STATUS_H
#define COLLECTOR_SERVER_STATUS_H

#include "collector/server/server.h"

/* Of one job, or if `named` is empty of all that the caller may see. Rows that would not fit in a
 * reply are counted. */
int status_describe(const struct server *server, const struct rpc_peer *caller, const char *named,
                    struct buffer *out, struct error *err);

struct status_shard {
    const char *address, *host, *problem; /* the last two may be empty */
    const char *json;                     /* its own status */
};

/* One status with the rows of all, and a table of the shards. False if one is no JSON. */
bool status_join(const struct status_shard *shards, size_t count, struct buffer *out);

/* Unless `is_whole`, long tables are cut. False if the text is no JSON. */
bool status_add_text(struct buffer *json, bool is_whole, struct buffer *out);

#endif
