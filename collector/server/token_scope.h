/* Access control: which jobs the token of a caller may reach. The collector's own token reaches
 * all, a job's token only that job, and a launcher's token may only send events. No refusal reveals
 * whether another job exists. */
#ifndef COLLECTOR_SERVER_TOKEN_SCOPE_H
#define COLLECTOR_SERVER_TOKEN_SCOPE_H

#include "collector/job/job.h"

/* Whether the caller may read and control the job of this name. */
bool token_scope_allows(const struct rpc_peer *peer, const char *job);

/* As token_scope_allows(), but also true for a name that an earlier run of the caller's job may
 * have, such as JOB.1. Another job may have that name too, so check token_scope_allows_store() as
 * well. */
bool token_scope_may_own(const struct rpc_peer *peer, const char *name);

/* As token_scope_allows(), but fails with -EACCES and the reason. */
int token_scope_check(const struct rpc_peer *peer, const char *job, struct error *err);

/* The same check for sending a job's events. A launcher's token passes too, unless the collector is
 * shared. */
int token_scope_check_sender(const struct rpc_peer *peer, const char *job, bool is_shared,
                             struct error *err);

/* The job that a request means: the one it names, or else that of the caller's token, if any. */
const char *token_scope_choose(const struct rpc_peer *peer, const char *named);

/* The name by which the caller knows a run. For a job's token that is the job's name, never an
 * alias, and it is empty for other jobs. */
const char *token_scope_name(const struct rpc_peer *peer, const struct job *job);

/* Whether a store, and so the timeline beside it, is of the caller's job. This reads a batch, since
 * the name is ambiguous: a.1 may be a job, or an earlier run of the job a. */
bool token_scope_allows_store(const struct rpc_peer *peer, const char *store);

#endif
