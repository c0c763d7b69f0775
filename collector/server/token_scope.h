/* What the holder of a job's token may reach. With the collector's own token, everything passes. No
 * refusal tells whether another job exists. */
#ifndef COLLECTOR_SERVER_TOKEN_SCOPE_H
#define COLLECTOR_SERVER_TOKEN_SCOPE_H

#include "collector/job/job.h"

bool token_scope_allows(const struct rpc_peer *peer, const char *job);

/* Also true of a name that an earlier run of its job may have, as JOB.1. Another job may have that
 * name too, so the store must decide. */
bool token_scope_may_own(const struct rpc_peer *peer, const char *name);

/* As token_scope_allows(), with -EACCES and the reason. */
int token_scope_check(const struct rpc_peer *peer, const char *job, struct error *err);

/* Likewise for sending its events, which a launcher's token may too unless the collector is shared.
 */
int token_scope_check_sender(const struct rpc_peer *peer, const char *job, bool is_shared,
                             struct error *err);

/* The job that a request means. An empty name stands for the token's job, if it has one. */
const char *token_scope_choose(const struct rpc_peer *peer, const char *named);

/* What the caller calls a run. A job's token knows its runs only by the job's name, and others'
 * not at all, which gives an empty name. */
const char *token_scope_name(const struct rpc_peer *peer, const struct job *job);

/* Whether the store, and so the timeline beside it, is of the caller's job. The name does not tell:
 * a.1 may be a job, or an earlier run of the job a. */
bool token_scope_allows_store(const struct rpc_peer *peer, const char *store);

#endif
