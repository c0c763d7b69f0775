/* Connects a user's command (status, capture, download ...) to a running collector, and makes calls
 * to it. Every function blocks, up to a timeout. Once open, a connection may be shared by
 * threads. */
#ifndef COLLECTOR_CLIENT_CONNECTION_H
#define COLLECTOR_CLIENT_CONNECTION_H

#include <stdatomic.h>

#include "proto/locate.h"

/* All zeroes is closed. */
struct connection {
    struct rpc_channel *channel;
    struct contact contact;
};

/* Finds the collector and connects. It uses the first that applies: `address`;
 * CLUSTERTRACE_COLLECTOR; the contact files in the working directory; or, if a token is set, the
 * default port on this host. `job` chooses among several contact files. Both may be NULL. */
int connection_open(struct connection *remote, const char *address, const char *job,
                    struct error *err);
void connection_close(struct connection *remote);

/* Connects to remote->contact, which the caller has filled in. */
int connection_connect(struct connection *remote, struct error *err);

/* Makes one RPC. `reply` is the address of a pointer to the reply, which the caller frees with
 * message_free(). */
int connection_call(const struct connection *remote, const char *method, const void *request,
                    const ProtobufCMessageDescriptor *reply_type, void *reply, struct error *err);

/* Downloads a timeline to `path`, which appears complete or not at all. `capture` is as in
 * FetchRequest. */
int connection_fetch(const struct connection *remote, const char *job, uint32_t capture,
                     const char *path, struct error *err);

/* Likewise downloads the first segment of the job's store whose number is at least *number. Sets
 * *number to that segment's, or to 0 if there is none, and adds to *copied_bytes as it goes.
 * -EAGAIN if the collector replaced the segment meanwhile. */
int connection_fetch_segment(const struct connection *remote, const char *job, uint32_t *number,
                             const char *path, atomic_int_least64_t *copied_bytes,
                             struct error *err);

/* Whether the local file `path` is already that timeline, as on a shared file system. It compares
 * the size and the first chunk. */
bool connection_shares(const struct connection *remote, const char *job, uint32_t capture,
                       const char *path);

#endif
