#include "agent/uplink/uplink.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>

/* The thread is woken whenever there is work. This timeout only serves to detect a stall. */
#define POLL_MS 1000
#define FIRST_RETRY_NS (10 * NS_PER_MS)
#define LONGEST_RETRY_NS (500 * NS_PER_MS)

/* A connection that acknowledges nothing for this long is replaced. */
#define STALL_NS (30 * NS_PER_S)

/* When only its ranks distinguish a job from another, wait this long for the node's other ranks to
 * start. */
#define GATHER_CLAIMS_NS (500 * NS_PER_MS)

struct uplink {
    pthread_t thread;
    struct discovery search;
    struct spool *spool;
    struct pinger *pinger;
    atomic_bool stopping; /* set by uplink_stop(), in the default order; publishes nothing else */

    pthread_mutex_t lock;      /* guards the rest */
    struct rpc_stream *stream; /* to be woken, or NULL */
    bool has_destination;
    struct destination destination;
    struct node_claims claims;
    struct uplink_status status;
    struct buffer lines;
    uint64_t idle_number;
};

struct upload {
    struct rpc_stream *stream;
    struct buffer bytes;
    uint64_t next, durable;
    int64_t progress_ns;
    Ct__Stage stage;
    bool closed_when_idle, lingers;
};

static void set_stream(struct uplink *uplink, struct rpc_stream *stream)
{
    pthread_mutex_lock(&uplink->lock);
    uplink->stream = stream;
    pthread_mutex_unlock(&uplink->lock);
}

void uplink_wake(struct uplink *uplink)
{
    pthread_mutex_lock(&uplink->lock);
    if (uplink->stream)
        rpc_stream_wake(uplink->stream);
    pthread_mutex_unlock(&uplink->lock);
}

static int take_ack(struct uplink *uplink, struct upload *upload, struct error *err)
{
    Ct__Receipt *ack =
        message_unpack(&ct__receipt__descriptor, upload->bytes.data, upload->bytes.size);

    if (!ack)
        return error_set(err, -EPROTO, "its answer is malformed");
    upload->durable = ack->durable;
    upload->stage = ack->stage;
    upload->progress_ns = clock_now_ns();
    spool_release(uplink->spool, ack->durable);

    pthread_mutex_lock(&uplink->lock);
    uplink->status.progress_ns = upload->progress_ns;
    uplink->status.durable = MAX(uplink->status.durable, ack->durable);
    uplink->status.stage = ack->stage;
    if (ack->capture)
        uplink->status.capture = *ack->capture;
    uplink->status.is_last = ack->is_last;
    uplink->status.is_quiet = ack->is_quiet;
    uplink->status.timelines += ack->stage == CT__STAGE__STAGE_FINISHED;
    upload->closed_when_idle =
        ack->stage == CT__STAGE__STAGE_FINISHED && ack->durable == uplink->idle_number;
    upload->lingers = ack->lingers;
    buffer_add_string(&uplink->lines, ack->summary);
    pthread_mutex_unlock(&uplink->lock);
    message_free(ack);
    return 0;
}

static int send_next(struct uplink *uplink, struct upload *upload, struct error *err)
{
    if (upload->stage != CT__STAGE__STAGE_COLLECTING)
        return 0;
    if (upload->next <= upload->durable + 1)
        upload->progress_ns = clock_now_ns();
    if (clock_now_ns() - upload->progress_ns > STALL_NS)
        return error_set(err, -ETIMEDOUT, "it has stopped answering");
    if (!rpc_stream_can_send(upload->stream))
        return 0;

    int rc = spool_read(uplink->spool, &upload->next, &upload->bytes, err);
    if (rc > 0)
        rpc_stream_send(upload->stream, upload->bytes.data, upload->bytes.size);
    else if (rc < 0)
        rpc_stream_wake(upload->stream);
    /* A batch that cannot be read back is passed over; the gap in the numbers reports its loss. */
    upload->next += rc != 0;
    return 0;
}

/* Uploads until the collector finishes, the connection fails or we must stop. Returns 1 if the
 * collector closed the run after our last batch, 0 if it will take no more, or an error. It always
 * sets `err`. */
static int stream_spool(struct uplink *uplink, const struct agent_link *connection,
                        struct error *err)
{
    struct upload upload = {
        .stream = rpc_stream_open(connection->channel, METHOD_UPLOAD),
        /* Only this thread writes the status, so it can read it without the lock. */
        .durable = uplink->status.durable,
        .next = uplink->status.durable + 1,
    };
    int rc = upload.stream ? 0 : error_no_memory(err);

    set_stream(uplink, upload.stream);
    spool_release(uplink->spool, upload.durable);
    while (rc == 0 && upload.stage != CT__STAGE__STAGE_FINISHED && !uplink->stopping) {
        rc = send_next(uplink, &upload, err);
        if (rc == 0 && (rc = rpc_stream_poll(upload.stream, POLL_MS, &upload.bytes, err)) > 0)
            rc = take_ack(uplink, &upload, err);
    }
    set_stream(uplink, NULL);
    rpc_stream_close(upload.stream);
    buffer_free(&upload.bytes);
    if (rc < 0)
        error_format(err, "lost the collector at %s: %s",
                     endpoint_format(&connection->endpoint).text, err->message);
    else
        error_format(err, "the collector at %s has already written its timeline",
                     endpoint_format(&connection->endpoint).text);
    if (rc == 0 && upload.lingers)
        return -EAGAIN;
    return rc < 0 ? rc : upload.closed_when_idle;
}

/* Updates the status. `connection` is NULL when there is none, for the reason in `err`. */
static void publish(struct uplink *uplink, const struct agent_link *connection, bool gave_up,
                    const struct error *err)
{
    struct uplink_status *status = &uplink->status;

    pthread_mutex_lock(&uplink->lock);
    status->connected = connection;
    status->gave_up = gave_up;
    if (connection) {
        status->progress_ns = clock_now_ns();
        status->durable = MAX(status->durable, connection->welcome->durable);
        status->stage = CT__STAGE__STAGE_COLLECTING;
        status->is_last = status->is_quiet = false;
        status->capture.number = 0;
        status->runs_launcher = connection->welcome->runs_launcher;
        status->timeline = path_format("%s", connection->welcome->timeline);
        error_format(&status->problem, "the collector at %s does not answer",
                     endpoint_format(&connection->endpoint).text);
    } else {
        status->problem = *err;
    }
    buffer_add(&uplink->lines, uplink->search.said.data, uplink->search.said.size);
    uplink->search.said.size = 0;
    pthread_mutex_unlock(&uplink->lock);
}

static void reset_discovery(struct discovery *search, bool looks_elsewhere)
{
    if (search->started_pid)
        waitpid(search->started_pid, NULL, 0);
    buffer_free(&search->said);
    *search = (struct discovery){.source = search->source, .given_is_busy = looks_elsewhere};
}

static bool awaits_claims(const struct node_claims *claims, int64_t patience_ns)
{
    const struct run_claim *first = &claims->items[0];

    return claims->count && !first->marks[JOB_MARK_LAUNCH] && !first->is_launcher &&
           claims->count < (size_t)first->size &&
           clock_now_ns() - claims->since_ns < MIN(GATHER_CLAIMS_NS, patience_ns / 4);
}

/* Connects and uploads once. Returns whether trying again can help. */
static bool try_once(struct uplink *uplink)
{
    struct destination destination;
    struct agent_link connection;
    struct error err;

    pthread_mutex_lock(&uplink->lock);
    bool has_destination = uplink->has_destination;
    destination = uplink->destination;
    uplink->search.claims = uplink->claims;
    pthread_mutex_unlock(&uplink->lock);
    /* After a closed run, look for a collector only once a new command has produced batches. */
    if (!has_destination || (uplink->status.timelines && spool_is_empty(uplink->spool)) ||
        awaits_claims(&uplink->search.claims, destination.patience_ns))
        return true;

    int rc = discovery_connect(&uplink->search, &destination, &connection, &err);
    bool is_sharded = uplink->search.first_shard.addresses[0];

    if (is_sharded)
        pinger_follow(uplink->pinger, &uplink->search.first_shard);
    if (rc == 0) {
        publish(uplink, &connection, false, NULL);
        if (!is_sharded)
            pinger_start(uplink->pinger, &connection);
        rc = stream_spool(uplink, &connection, &err);
        if (!is_sharded)
            pinger_stop(uplink->pinger);
        agent_link_close(&connection);
    }
    if (rc > 0)
        reset_discovery(&uplink->search, !destination.is_only_given);
    bool gave_up = rc == 0 || rc == -EACCES || rc == -ENOTSUP || rc == -EINVAL;
    publish(uplink, NULL, gave_up, &err);
    return !gave_up;
}

static void *run(void *context)
{
    struct uplink *uplink = context;
    int64_t pause_ns = FIRST_RETRY_NS;

    while (!uplink->stopping && try_once(uplink)) {
        for (int64_t slept_ns = 0; slept_ns < pause_ns && !uplink->stopping;
             slept_ns += FIRST_RETRY_NS)
            clock_sleep_ns(FIRST_RETRY_NS);
        pause_ns = MIN(pause_ns + pause_ns / 8, LONGEST_RETRY_NS);
    }
    return NULL;
}

struct uplink *uplink_start(const struct batch_source *source, struct spool *spool,
                            struct pinger *pinger, bool found_before)
{
    struct uplink *uplink = calloc(1, sizeof(*uplink));

    if (!uplink)
        return NULL;
    uplink->search.source = source;
    uplink->search.found_before = found_before;
    uplink->spool = spool;
    uplink->pinger = pinger;
    error_format(&uplink->status.problem, "no collector has answered");
    pthread_mutex_init(&uplink->lock, NULL);
    if (pthread_create(&uplink->thread, NULL, run, uplink) == 0)
        return uplink;
    free(uplink);
    return NULL;
}

bool uplink_stop(struct uplink *uplink, int64_t wait_ns)
{
    int64_t deadline_ns = clock_now_ns() + wait_ns;

    if (!uplink)
        return true;
    uplink->stopping = true;
    uplink_wake(uplink);
    /* Polled, since ThreadSanitizer does not know pthread_clockjoin_np(). */
    while (pthread_tryjoin_np(uplink->thread, NULL) != 0) {
        if (clock_now_ns() > deadline_ns)
            return false;
        clock_sleep_ns(NS_PER_MS);
    }
    pthread_mutex_destroy(&uplink->lock);
    buffer_free(&uplink->search.said);
    buffer_free(&uplink->lines);
    free(uplink);
    return true;
}

void uplink_note_idle(struct uplink *uplink, uint64_t number)
{
    pthread_mutex_lock(&uplink->lock);
    uplink->idle_number = number;
    pthread_mutex_unlock(&uplink->lock);
}

void uplink_offer(struct uplink *uplink, const struct destination *destination)
{
    pthread_mutex_lock(&uplink->lock);
    if (!uplink->has_destination || destination->may_start_collector)
        uplink->destination = *destination;
    if (!uplink->has_destination)
        uplink->claims.since_ns = clock_now_ns();
    if (destination->claim.launch && uplink->claims.count < CLAIMS_PER_NODE)
        uplink->claims.items[uplink->claims.count++] = destination->claim;
    uplink->has_destination = true;
    pthread_mutex_unlock(&uplink->lock);
}

void uplink_status(struct uplink *uplink, struct uplink_status *status, struct buffer *lines)
{
    pthread_mutex_lock(&uplink->lock);
    *status = uplink->status;
    buffer_add(lines, uplink->lines.data, uplink->lines.size);
    uplink->lines.size = 0;
    pthread_mutex_unlock(&uplink->lock);
}
