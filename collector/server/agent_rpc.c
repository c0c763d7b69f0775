#include "collector/server/agent_rpc.h"

#include <sys/resource.h>

#include "base/log.h"
#include "collector/job/acks.h"
#include "collector/server/control_rpc.h"
#include "collector/server/token_scope.h"
#include "proto/shards.h"

/* A shard has no timeline, so a failed rank's gpuagent prints this in place of its path. */
#define SHARDS_TIMELINE "the shards' stores, for 'collector download'"

static int check_room(const struct server *server, struct error *err)
{
    struct rlimit limit = {0};

    if (rpc_server_has_room(server->rpc))
        return 0;
    getrlimit(RLIMIT_NOFILE, &limit);
    return error_set(
        err, -EMFILE,
        "it is near its limit of %llu open files, and each node takes three; restart it with "
        "a higher 'ulimit -Hn' or LimitNOFILE, or use several shards",
        (unsigned long long)limit.rlim_cur);
}

void agent_rpc_warn_if_crowded(struct server *server)
{
    struct error err;

    if (server->warned_crowded || check_room(server, &err) == 0)
        return;
    log_error("the collector turns further nodes away, which keep their events: %s", err.message);
    server->warned_crowded = true;
}

/* Finds the node's job, and records the node's claims in it. */
static int route(struct server *server, const Ct__Greeting *greeting, struct job **job,
                 struct error *err)
{
    if (greeting->version > WIRE_VERSION)
        return error_set(err, -ENOTSUP, "it speaks protocol %d and the agent %u; upgrade it",
                         WIRE_VERSION, greeting->version);
    if (!job_is_valid_name(greeting->job))
        return error_set(err, -EINVAL, "it does not accept the job's name");
    int rc = server->mode->route(server->context, greeting, job, err);

    if (rc == 0)
        claims_grant(&(*job)->claims, greeting);
    return rc;
}

/* Routes an upload's first batch to the job that took its node's greeting. */
static int route_upload(struct server *server, const Ct__Batch *batch, struct job **job,
                        struct error *err)
{
    Ct__Greeting greeting = CT__GREETING__INIT;

    greeting.version = batch->version;
    greeting.job = batch->job;
    greeting.stream = batch->stream;
    return route(server, &greeting, job, err);
}

static int admit(struct server *server, const Ct__Greeting *greeting, Ct__Welcome *welcome,
                 struct error *err)
{
    struct job_stream *stream = NULL;
    struct job *job = NULL;
    int rc = check_room(server, err);

    if (rc == 0)
        rc = route(server, greeting, &job, err);
    if (rc < 0 || (rc = job_admit(job, greeting->stream, &stream, err)) < 0)
        return rc;
    welcome->durable = stream->durable;
    welcome->clock = job->source.clock;
    welcome->ping_port = (uint32_t)server->pings.port;
    welcome->timeline = job_is_sharded(job) ? SHARDS_TIMELINE : job->outputs.timeline.text;
    welcome->runs_launcher = server->options->runs_launcher;
    return 0;
}

/* Answers a greeting. A shard admits only its own nodes; the others learn from the list of shards
 * where to go. */
static int welcome(struct server *server, struct rpc_peer *peer, const Ct__Greeting *greeting,
                   struct error *err)
{
    const struct shard_list *shards = &server->options->shards;
    Ct__Welcome welcome = CT__WELCOME__INIT;

    if (shards->count && !*greeting->host)
        return error_set(err, -ENOTSUP,
                         "it is a shard, and the agent is too old for shards; upgrade it");
    struct ping_key key = ping_key_for(&server->pings.root, rpc_peer_job(peer));
    int rc = token_scope_check_sender(peer, greeting->job, server->options->is_shared, err);

    if (rc == 0 && shard_of(greeting->host, shards->count) == shards->own)
        rc = admit(server, greeting, &welcome, err);
    welcome.ping_key = key.id;
    welcome.ping_secret = (ProtobufCBinaryData){sizeof(key.secret), key.secret};
    welcome.version = WIRE_VERSION;
    welcome.shards = (char **)shards->addresses;
    welcome.n_shards = shards->count;
    welcome.shard = shards->own;
    if (rc == 0)
        rpc_peer_send(peer, &welcome);
    return rc;
}

static CONTROL_RPC_HANDLER(on_greet, ct__greeting__descriptor, welcome)

    static void on_upload_closed(void *context, struct rpc_peer *peer)
{
    (void)context;
    if (*rpc_peer_data(peer))
        acks_note_closed(*rpc_peer_data(peer));
}

/* A batch for a job that has ended is ignored. Its agent keeps it, since it is never
 * acknowledged. */
static int take_batch(struct server *server, struct rpc_peer *peer, const Ct__Batch *batch,
                      const struct buffer *bytes, struct error *err)
{
    const struct job_stream *stream = *rpc_peer_data(peer);
    struct job *job = stream ? stream->job : NULL;
    int rc = stream ? 0 : route_upload(server, batch, &job, err);

    if (stream && (batch->stream != stream->id || strcmp(batch->job, job->source.job) != 0))
        return error_set(err, -EINVAL, "it takes one stream in one upload");
    if (rc < 0 || job->stage != CT__STAGE__STAGE_COLLECTING)
        return rc;
    return job_take_batch(job, peer, batch, bytes, err);
}

static int on_batch(void *context, struct rpc_peer *peer, const struct buffer *message,
                    struct error *err)
{
    struct server *server = context;
    Ct__Batch *batch = NULL;
    int rc = batch_unpack(message, &batch, err);

    if (rc == 0)
        rc = token_scope_check_sender(peer, batch->job, server->options->is_shared, err);
    if (rc == 0)
        rc = take_batch(server, peer, batch, message, err);
    message_free(batch);
    return rc == -EBADMSG ? -EINVAL : rc;
}

static int on_ping(void *context, struct rpc_peer *peer, const struct buffer *message,
                   struct error *err)
{
    Ct__PingReply reply = CT__PING_REPLY__INIT;
    struct server *server = context;

    (void)message;
    server->was_pinged = true;
    if (check_room(server, err) < 0)
        reply.refusal = err->message;
    reply.received_ns = reply.answered_ns = clock_now_ns();
    rpc_peer_send(peer, &reply);
    return 0;
}

const struct rpc_method agent_rpc_methods[] = {
    {METHOD_GREET, false, on_greet, NULL},
    {METHOD_UPLOAD, true, on_batch, on_upload_closed},
    {METHOD_PING, false, on_ping, NULL},
    {METHOD_START_CAPTURE, false, control_start_capture, NULL},
    {METHOD_FOLLOW_CAPTURE, false, control_follow_capture, NULL},
    {METHOD_FLUSH_GPUS, false, control_flush_gpus, NULL},
    {METHOD_FETCH, false, control_fetch, NULL},
    {METHOD_STATUS, false, control_status, NULL},
    {METHOD_SHARDS, false, control_shards, NULL},
    {0},
};
