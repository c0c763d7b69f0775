#include "collector/server/agent_rpc.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "base/log.h"
#include "collector/server/control_rpc.h"
#include "collector/server/token_scope.h"
#include "proto/shards.h"

#define POLL_MS 10

/* While jobs only run, nothing is due but for what arrives. Each waking may take a rank's core. */
#define STEADY_POLL_MS 60

#define FLUSH_MS 2000

/* Where the gpuagent of a failed rank says that the timeline will be. */
#define SHARDS_TIMELINE "the shards' stores, for 'collector download'"

bool agent_rpc_can_take_agent(const struct agent_rpc *intake)
{
    return rpc_server_has_room(intake->server);
}

static int check_room(const struct agent_rpc *intake, struct error *err)
{
    struct rlimit limit = {0};

    if (agent_rpc_can_take_agent(intake))
        return 0;
    getrlimit(RLIMIT_NOFILE, &limit);
    return error_set(
        err, -EMFILE,
        "it is near its limit of %llu open files, and each node takes three; restart it with "
        "a higher 'ulimit -Hn' or LimitNOFILE, or use several shards",
        (unsigned long long)limit.rlim_cur);
}

static void say_if_crowded(struct agent_rpc *intake)
{
    struct error err;

    if (intake->said_crowded || check_room(intake, &err) == 0)
        return;
    log_error("the collector turns further nodes away, which keep their events: %s", err.message);
    intake->said_crowded = true;
}

static int route(struct agent_rpc *intake, const Ct__Greeting *greeting, struct run **run,
                 struct error *err)
{
    if (greeting->version > WIRE_VERSION)
        return error_set(err, -ENOTSUP, "it speaks protocol %d and the agent %u; upgrade it",
                         WIRE_VERSION, greeting->version);
    if (!run_is_job_name(greeting->job))
        return error_set(err, -EINVAL, "it does not accept the job's name");
    int rc = intake->route(intake->context, greeting, run, err);

    if (rc == 0)
        claims_grant(&(*run)->claims, greeting);
    return rc;
}

/* An upload goes where its node's greeting went. */
static int route_upload(struct agent_rpc *intake, const Ct__Batch *batch, struct run **run,
                        struct error *err)
{
    Ct__Greeting greeting = CT__GREETING__INIT;

    greeting.version = batch->version;
    greeting.job = batch->job;
    greeting.stream = batch->stream;
    return route(intake, &greeting, run, err);
}

static int admit(struct agent_rpc *intake, const Ct__Greeting *greeting, Ct__Welcome *welcome,
                 struct error *err)
{
    struct job_progress_stream *stream = NULL;
    struct run *run = NULL;
    int rc = check_room(intake, err);

    if (rc == 0)
        rc = route(intake, greeting, &run, err);
    if (rc < 0 || (rc = run_admit(run, greeting->stream, &stream, err)) < 0)
        return rc;
    welcome->durable = stream->durable;
    welcome->clock = run->source.clock;
    welcome->ping_port = (uint32_t)intake->responder.port;
    welcome->timeline = run_is_sharded(run) ? SHARDS_TIMELINE : run->outputs.timeline.text;
    welcome->runs_launcher = intake->runs_launcher;
    return 0;
}

static int welcome(struct agent_rpc *intake, struct rpc_peer *peer, const Ct__Greeting *greeting,
                   struct error *err)
{
    const struct shard_list *shards = intake->shards;
    Ct__Welcome welcome = CT__WELCOME__INIT;

    if (shards->count && !*greeting->host)
        return error_set(err, -ENOTSUP, "it is a shard, and the agent is too old for those");
    struct ping_key key = ping_server_key(&intake->responder, rpc_peer_job(peer));
    int rc = token_scope_check_sender(peer, greeting->job, intake->archive, err);

    if (rc == 0 && shard_of(greeting->host, shards->count) == shards->own)
        rc = admit(intake, greeting, &welcome, err);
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

static int on_greet(void *context, struct rpc_peer *peer, const struct buffer *message,
                    struct error *err)
{
    Ct__Greeting *greeting =
        message_unpack(&ct__greeting__descriptor, message->data, message->size);
    int rc = greeting ? welcome(context, peer, greeting, err)
                      : error_set(err, -EINVAL, "the greeting is malformed");

    message_free(greeting);
    return rc;
}

static void on_upload_closed(void *context, struct rpc_peer *peer)
{
    (void)context;
    if (*rpc_peer_data(peer))
        run_detach(*rpc_peer_data(peer));
}

static int take_batch(struct agent_rpc *intake, struct rpc_peer *peer, const Ct__Batch *batch,
                      const struct buffer *bytes, struct error *err)
{
    const struct job_progress_stream *stream = *rpc_peer_data(peer);
    struct run *run = stream ? stream->run : NULL;
    int rc = stream ? 0 : route_upload(intake, batch, &run, err);

    if (stream && (batch->stream != stream->id || strcmp(batch->job, run->source.job) != 0))
        return error_set(err, -EINVAL, "it takes one stream in one upload");
    if (rc < 0 || run->stage != CT__STAGE__STAGE_COLLECTING)
        return rc;
    return run_take(run, peer, batch, bytes, err);
}

static int on_batch(void *context, struct rpc_peer *peer, const struct buffer *message,
                    struct error *err)
{
    struct agent_rpc *intake = context;
    Ct__Batch *batch = NULL;
    int rc = batch_unpack(message, &batch, err);

    if (rc == 0)
        rc = token_scope_check_sender(peer, batch->job, intake->archive, err);
    if (rc == 0)
        rc = take_batch(intake, peer, batch, message, err);
    message_free(batch);
    return rc == -EBADMSG ? -EINVAL : rc;
}

static int on_ping(void *context, struct rpc_peer *peer, const struct buffer *message,
                   struct error *err)
{
    Ct__PingReply reply = CT__PING_REPLY__INIT;
    struct agent_rpc *intake = context;

    (void)message;
    intake->was_pinged = true;
    if (check_room(intake, err) < 0)
        reply.refusal = err->message;
    reply.received_ns = reply.answered_ns = clock_now_ns();
    rpc_peer_send(peer, &reply);
    return 0;
}

static const struct rpc_method methods[] = {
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

int agent_rpc_listen(struct agent_rpc *intake, struct endpoint *local, struct error *err)
{
    int rc = rpc_server_open(local, intake->token, methods, intake, &intake->server, err);

    if (rc == 0)
        ping_server_start(&intake->responder, *local);
    return rc;
}

static int choose_wait_ms(const struct agent_rpc *intake)
{
    bool is_steady = intake->runs.count;

    for (size_t i = 0; i < intake->runs.count; i++) {
        const struct run *run = intake->runs.items[i];

        if (!run->is_loading && run->syncing)
            return 1;
        is_steady &= !run->is_loading && run->stage == CT__STAGE__STAGE_COLLECTING &&
                     run->unsynced_ns != 1 && !run->keeper.is_committing &&
                     !job_progress_is_quiet(&run->ledger) && !captures_are_busy(&run->captures);
    }
    return is_steady ? STEADY_POLL_MS : POLL_MS;
}

void agent_rpc_poll(struct agent_rpc *intake)
{
    int64_t until_ns = clock_now_ns() + POLL_MS * NS_PER_MS;

    for (int wait_ms = choose_wait_ms(intake);
         rpc_server_poll(intake->server, wait_ms) && clock_now_ns() < until_ns;)
        wait_ms = 0;
    say_if_crowded(intake);
}

void agent_rpc_flush(struct agent_rpc *intake)
{
    rpc_server_flush(intake->server, FLUSH_MS);
}

void agent_rpc_close(struct agent_rpc *intake)
{
    rpc_server_close(intake->server);
    intake->server = NULL;
    ping_server_stop(&intake->responder);
}
