#include "collector/intake.h"

#include "base/text.h"

#define SEGMENT_BYTES (256 << 20)
#define POLL_MS 10
#define FLUSH_MS 2000

/* Batches that arrive within this time share one wait for the disk. */
#define SYNC_AFTER_NS (100 * NS_PER_MS)

static int append(struct intake *intake, const struct buffer *batch, struct error *err)
{
    if (!intake->failure)
        intake->failure = segment_writer_append(intake->store, batch, NULL, &intake->failure_text);
    if (!intake->unsynced_ns)
        intake->unsynced_ns = clock_now_ns();
    return intake->failure ? error_set(err, -EIO, "%s", intake->failure_text.message) : 0;
}

static int append_own(struct intake *intake, Ct__Origin origin, struct error *err)
{
    Ct__Batch batch = batch_next(&intake->source, origin);
    struct buffer bytes = {0};
    int rc = message_pack(&batch, &bytes) ? append(intake, &bytes, err) : error_no_memory(err);

    buffer_free(&bytes);
    return rc;
}

/* The name becomes part of a contact file's. */
static bool is_job_name(const char *job)
{
    size_t size = strspn(job, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    return size && size < JOB_NAME_BYTES && !job[size];
}

static int admit(struct intake *intake, uint32_t version, const char *job, struct error *err)
{
    if (version > WIRE_VERSION)
        return error_set(err, -ENOTSUP, "it speaks protocol %d and the agent %u; upgrade it",
                         WIRE_VERSION, version);
    if (!is_job_name(job))
        return error_set(err, -EINVAL, "it does not accept the job's name");
    if (intake->stage != CT__STAGE__STAGE_COLLECTING ||
        (intake->source.job[0] && strcmp(intake->source.job, job) != 0))
        return error_set(err, -EBUSY, "it serves another job");
    text_copy(intake->source.job, sizeof(intake->source.job), job);
    intake->heard_ns = clock_now_ns();
    return intake->source.batches ? 0 : append_own(intake, CT__ORIGIN__ORIGIN_COLLECTOR, err);
}

static int on_greet(void *context, struct rpc_peer *peer, const struct buffer *message,
                    struct error *err)
{
    struct intake *intake = context;
    Ct__Greeting *greeting =
        message_unpack(&ct__greeting__descriptor, message->data, message->size);
    int rc = greeting ? admit(intake, greeting->version, greeting->job, err)
                      : error_set(err, -EINVAL, "the greeting is malformed");
    struct ledger_stream *stream = NULL;
    Ct__Welcome welcome = CT__WELCOME__INIT;

    if (rc == 0)
        rc = ledger_stream(&intake->ledger, greeting->stream, &stream, err);
    message_free(greeting);
    if (!stream)
        return rc < 0 ? rc : error_no_memory(err);
    welcome.version = WIRE_VERSION;
    welcome.durable = stream->durable;
    welcome.clock = intake->source.clock;
    welcome.ping_port = (uint32_t)intake->responder.port;
    welcome.ping_key = intake->responder.key;
    welcome.timeline = (char *)intake->timeline;
    welcome.runs_launcher = intake->runs_launcher;
    rpc_peer_send(peer, &welcome);
    return 0;
}

static void send_receipt(const struct intake *intake, const struct ledger_stream *stream,
                         const char *summary)
{
    Ct__Receipt receipt = CT__RECEIPT__INIT;

    receipt.durable = stream->durable;
    receipt.stage = intake->stage;
    receipt.summary = (char *)summary;
    receipt.is_last = stream == intake->ledger.latest && ledger_is_complete(&intake->ledger);
    receipt.is_quiet = ledger_is_quiet(&intake->ledger);
    if (stream->peer)
        rpc_peer_send(stream->peer, &receipt);
}

static void on_upload_closed(void *context, struct rpc_peer *peer)
{
    struct ledger_stream *stream = *rpc_peer_data(peer);

    (void)context;
    if (stream && stream->peer == peer)
        stream->peer = NULL;
}

static int take_batch(struct intake *intake, struct rpc_peer *peer, const Ct__Batch *batch,
                      const struct buffer *bytes, struct error *err)
{
    int rc = admit(intake, batch->version, batch->job, err);

    if (rc < 0 || (rc = ledger_check(&intake->ledger, batch, err)) < 0)
        return rc;
    struct ledger_stream *stream;
    if ((rc = ledger_stream(&intake->ledger, batch->stream, &stream, err)) < 0)
        return rc;
    on_upload_closed(intake, peer);
    *rpc_peer_data(peer) = stream;
    stream->peer = peer;
    if (batch->number <= stream->stored) {
        send_receipt(intake, stream, "");
        return 0;
    }
    rc = append(intake, bytes, err);
    /* An agent that has finished is keeping its job waiting. */
    if (batch->origin == CT__ORIGIN__ORIGIN_IDLE_AGENT)
        intake->unsynced_ns = 1;
    return rc < 0 ? rc : ledger_record(&intake->ledger, batch, err);
}

static int on_batch(void *context, struct rpc_peer *peer, const struct buffer *message,
                    struct error *err)
{
    struct intake *intake = context;
    Ct__Batch *batch = NULL;

    if (intake->stage != CT__STAGE__STAGE_COLLECTING)
        return 0;
    int rc = batch_unpack(message, &batch, err);
    if (rc == 0)
        rc = take_batch(intake, peer, batch, message, err);
    message_free(batch);
    return rc == -EBADMSG ? -EINVAL : rc;
}

static int on_ping(void *context, struct rpc_peer *peer, const struct buffer *message,
                   struct error *err)
{
    Ct__PingReply reply = CT__PING_REPLY__INIT;

    ((struct intake *)context)->was_pinged = true;
    (void)message;
    (void)err;
    reply.received_ns = reply.answered_ns = clock_now_ns();
    rpc_peer_send(peer, &reply);
    return 0;
}

static const struct rpc_method methods[] = {
    {METHOD_GREET, false, on_greet, NULL},
    {METHOD_UPLOAD, true, on_batch, on_upload_closed},
    {METHOD_PING, false, on_ping, NULL},
    {0},
};

int intake_listen(struct intake *intake, struct endpoint *local, struct error *err)
{
    int rc = rpc_server_open(local, intake->token, methods, intake, &intake->server, err);

    if (rc == 0)
        responder_start(&intake->responder, *local);
    return rc;
}

int intake_open_store(struct intake *intake, const char *store, const char *job, struct error *err)
{
    struct batch_files files = {0};
    int rc = batch_files_add(&files, store, err);

    batch_source_init(&intake->source, job);
    if (rc == 0)
        rc = batch_files_scan(&files, ledger_record, &intake->ledger, err);
    batch_files_free(&files);
    MAP_EACH (slot, &intake->ledger.streams) {
        struct ledger_stream *stream = slot->pointer;
        stream->durable = stream->stored;
    }
    intake->heard_ns = clock_now_ns();
    return rc < 0 ? rc : segment_writer_open(store, SEGMENT_BYTES, true, &intake->store, err);
}

static int secure(struct intake *intake, struct error *err)
{
    if (!intake->failure)
        intake->failure = segment_writer_sync(intake->store, &intake->failure_text);
    if (intake->failure)
        return error_set(err, intake->failure, "%s", intake->failure_text.message);
    intake->unsynced_ns = 0;
    MAP_EACH (slot, &intake->ledger.streams) {
        struct ledger_stream *stream = slot->pointer;
        bool has_news = stream->durable < stream->stored ||
                        intake->stage != CT__STAGE__STAGE_COLLECTING ||
                        stream == intake->ledger.of_rank_0;

        stream->durable = stream->stored;
        if (has_news)
            send_receipt(intake, stream, "");
    }
    return 0;
}

int intake_poll(struct intake *intake, struct error *err)
{
    int64_t until_ns = clock_now_ns() + POLL_MS * NS_PER_MS;

    for (int wait_ms = POLL_MS;
         rpc_server_poll(intake->server, wait_ms) && clock_now_ns() < until_ns;)
        wait_ms = 0;
    if (intake->failure ||
        (intake->unsynced_ns && clock_now_ns() - intake->unsynced_ns > SYNC_AFTER_NS))
        return secure(intake, err);
    return 0;
}

int intake_end(struct intake *intake, bool gave_up, struct error *err)
{
    int rc = gave_up ? append_own(intake, CT__ORIGIN__ORIGIN_COLLECTOR_GAVE_UP, err) : 0;

    intake->stage = CT__STAGE__STAGE_WRITING;
    if (rc == 0)
        rc = secure(intake, err);
    rpc_server_flush(intake->server, FLUSH_MS);
    return rc;
}

void intake_announce(struct intake *intake, const char *summary)
{
    const struct ledger_stream *rank_0 = intake->ledger.of_rank_0;
    const struct ledger_stream *speaker = rank_0 && rank_0->peer ? rank_0 : intake->ledger.latest;

    intake->stage = CT__STAGE__STAGE_FINISHED;
    MAP_EACH (slot, &intake->ledger.streams)
        send_receipt(intake, slot->pointer, slot->pointer == speaker ? summary : "");
    rpc_server_flush(intake->server, FLUSH_MS);
}

void intake_close(struct intake *intake)
{
    rpc_server_close(intake->server);
    responder_stop(&intake->responder);
    segment_writer_close(intake->store);
    ledger_free(&intake->ledger);
}
