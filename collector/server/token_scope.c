#include "collector/server/token_scope.h"

#include <stdlib.h>

#include "base/text.h"
#include "proto/tls/token.h"
#include "store/batch_reader.h"

static bool is_sender(const struct rpc_peer *peer)
{
    return !strcmp(rpc_peer_job(peer), TOKEN_SENDER);
}

bool token_scope_allows(const struct rpc_peer *peer, const char *job)
{
    const char *only = rpc_peer_job(peer);

    return !*only || (!strcmp(only, job) && !is_sender(peer));
}

bool token_scope_may_own(const struct rpc_peer *peer, const char *name)
{
    const char *rest = text_after(name, rpc_peer_job(peer));

    if (token_scope_allows(peer, name))
        return true;
    return rest && !is_sender(peer) && *rest++ == '.' && text_take_number(&rest) > 0 && !*rest;
}

int token_scope_check(const struct rpc_peer *peer, const char *job, struct error *err)
{
    if (token_scope_allows(peer, job))
        return 0;
    if (is_sender(peer))
        return error_set(
            err, -EACCES,
            "the token is a launcher's, which only sends one job to the collector that started it");
    return error_set(err, -EACCES, "the token is only for the job %s, and not for %.*s",
                     rpc_peer_job(peer), JOB_NAME_BYTES - 1, job);
}

int token_scope_check_sender(const struct rpc_peer *peer, const char *job, bool is_shared,
                             struct error *err)
{
    return is_sender(peer) && !is_shared ? 0 : token_scope_check(peer, job, err);
}

const char *token_scope_choose(const struct rpc_peer *peer, const char *named)
{
    return *named ? named : rpc_peer_job(peer);
}

const char *token_scope_name(const struct rpc_peer *peer, const struct job *job)
{
    if (!token_scope_allows(peer, job->source.job))
        return "";
    return *rpc_peer_job(peer) ? job->source.job : job_display_name(job);
}

static int take_job_and_stop(void *job, const Ct__Batch *batch, struct error *err)
{
    (void)err;
    text_copy(job, JOB_NAME_BYTES, batch->job);
    return -ECANCELED;
}

bool token_scope_allows_store(const struct rpc_peer *peer, const char *store)
{
    char job[JOB_NAME_BYTES] = "";
    uint32_t *segments = NULL;
    struct error ignored;
    size_t count = 0;

    if (!*rpc_peer_job(peer))
        return true;
    if (segment_list(store, &segments, &count, &ignored) < 0)
        return false;
    for (size_t i = 0; i < count && !*job; i++) {
        struct batch_reader files = {0};

        if (batch_reader_add(&files, segment_path(store, segments[i]).text, &ignored) == 0)
            batch_reader_scan(&files, take_job_and_stop, job, &ignored);
        batch_reader_free(&files);
    }
    free(segments);
    return token_scope_allows(peer, job);
}
