/* The tables of `collector status`: jobs, nodes and slowest links. The server writes them as JSON,
 * and the command joins those of several shards and renders them as text. */
#ifndef COLLECTOR_SERVER_STATUS_H
#define COLLECTOR_SERVER_STATUS_H

#include "collector/server/server.h"

/* Appends the JSON for the job `named`, or if that is empty for all that the caller may see. Rows
 * that would not fit in a reply are left out and counted. -EINVAL for an unknown job. */
int status_describe(const struct server *server, const struct rpc_peer *caller, const char *named,
                    struct buffer *out, struct error *err);

struct status_shard {
    const char *address, *host, *problem; /* the last two may be empty */
    const char *json;                     /* its own status */
};

/* Appends one status with the rows of all shards, and a table of the shards. False if one of theirs
 * is not valid JSON. */
bool status_join(const struct status_shard *shards, size_t count, struct buffer *out);

/* Renders a status as text. Long tables are cut unless `is_whole`. False if it is not valid
 * JSON. */
bool status_add_text(struct buffer *json, bool is_whole, struct buffer *out);

#endif
