/* A running collector, as a user's command reaches it. */
#ifndef COLLECTOR_REMOTE_H
#define COLLECTOR_REMOTE_H

#include <stdatomic.h>

#include "proto/contact.h"
#include "proto/rpc_client.h"

/* All zeroes is closed. */
struct remote {
    struct rpc_channel *channel;
    struct contact contact;
};

/* Tries `address`, else the environment, else the contact files in the working directory, else with
 * a token this host's default port. `job` is NULL, or chooses among several files. */
int remote_open(struct remote *remote, const char *address, const char *job, struct error *err);
void remote_close(struct remote *remote);

/* To the contact that the caller has set. */
int remote_connect(struct remote *remote, struct error *err);

/* The caller frees *reply with message_free(). */
int remote_call(const struct remote *remote, const char *method, const void *request,
                const ProtobufCMessageDescriptor *reply_type, void *reply, struct error *err);

/* Copies a timeline to `path`, which appears whole or not at all. `capture` is as in a
 * FetchRequest. */
int remote_fetch(const struct remote *remote, const char *job, uint32_t capture, const char *path,
                 struct error *err);

/* Likewise the first segment of the job's store from *number on, and gives its number, or 0 if
 * there is no more. -EAGAIN if it was replaced meanwhile. */
int remote_fetch_segment(const struct remote *remote, const char *job, uint32_t *number,
                         const char *path, atomic_int_least64_t *copied_bytes, struct error *err);

/* Whether `path` on this host is that timeline. */
bool remote_shares(const struct remote *remote, const char *job, uint32_t capture,
                   const char *path);

#endif
