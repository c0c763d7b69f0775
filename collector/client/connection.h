/* A running collector, as a user's command reaches it. */
#ifndef COLLECTOR_CLIENT_CONNECTION_H
#define COLLECTOR_CLIENT_CONNECTION_H

#include <stdatomic.h>

#include "proto/locate.h"

/* All zeroes is closed. */
struct connection {
    struct rpc_channel *channel;
    struct contact contact;
};

/* Tries `address`, else the environment, else the contact files in the working directory, else with
 * a token this host's default port. `job` is NULL, or chooses among several files. */
int connection_open(struct connection *remote, const char *address, const char *job,
                    struct error *err);
void connection_close(struct connection *remote);

/* To the contact that the caller has set. */
int connection_connect(struct connection *remote, struct error *err);

/* The caller frees *reply with message_free(). */
int connection_call(const struct connection *remote, const char *method, const void *request,
                    const ProtobufCMessageDescriptor *reply_type, void *reply, struct error *err);

/* Copies a timeline to `path`, which appears whole or not at all. `capture` is as in a
 * FetchRequest. */
int connection_fetch(const struct connection *remote, const char *job, uint32_t capture,
                     const char *path, struct error *err);

/* Likewise the first segment of the job's store from *number on, and gives its number, or 0 if
 * there is no more. -EAGAIN if it was replaced meanwhile. */
int connection_fetch_segment(const struct connection *remote, const char *job, uint32_t *number,
                             const char *path, atomic_int_least64_t *copied_bytes,
                             struct error *err);

/* Whether `path` on this host is that timeline. */
bool connection_shares(const struct connection *remote, const char *job, uint32_t capture,
                       const char *path);

#endif
