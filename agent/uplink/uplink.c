#include "agent/uplink/uplink.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>

/* It is woken for whatever there is to do, and looks by itself only for a stall. */
#define POLL_MS 1000
#define FIRST_RETRY_NS (10 * NS_PER_MS)
#define LONGEST_RETRY_NS (500 * NS_PER_MS)

/* A connection that acknowledges nothing for this long is replaced. */
#define STALL_NS (30 * NS_PER_S)

/* Time for a node's other ranks to start, where only the ranks tell its job from another. */
#define GATHER_CLAIMS_NS (500 * NS_PER_MS)

struct uplink {
    pthread_t thread;
    struct discovery finder;
    struct spool *spool;
    struct pinger *pinger;

    pthread_mutex_t lock; /* for the rest */
    bool stopping;
    struct rpc_stream *stream; /* to be woken, or NULL */
    bool has_destination;
    struct destination destination;
    struct node_claims claims;
    struct uplink_status status;
    struct buffer lines;
    uint64_t idle_number;
};

struct transfer {
    struct rpc_stream *stream;
    struct buffer bytes;
    uint64_t next, durable;
    int64_t progress_ns;
    Ct__Stage stage;
    bool closed_when_idle, lingers;
};

static bool is_stopping(struct uplink *uplink)
{
    pthread_mutex_lock(&uplink->lock);
    bool stopping = uplink->stopping;
    pthread_mutex_unlock(&uplink->lock);
    return stopping;
}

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

static void take_requests(struct uplink_status *status, const Ct__Receipt *receipt)
{
    if (receipt->capture)
        status->capture = *receipt->capture;
    if (!receipt->stacks)
        return;
    status->stacks.number = receipt->stacks->number;
    status->stacks.count = MIN(receipt->stacks->n_ranks, PYTHON_STACKS_MAX_RANKS);
    for (size_t i = 0; i < status->stacks.count; i++)
        status->stacks.ranks[i] = receipt->stacks->ranks[i];
}

static int take_receipt(struct uplink *uplink, struct transfer *transfer, struct error *err)
{
    Ct__Receipt *receipt =
        message_unpack(&ct__receipt__descriptor, transfer->bytes.data, transfer->bytes.size);

    if (!receipt)
        return error_set(err, -EPROTO, "its answer is malformed");
    transfer->durable = receipt->durable;
    transfer->stage = receipt->stage;
    transfer->progress_ns = clock_now_ns();
    spool_release(uplink->spool, receipt->durable);

    pthread_mutex_lock(&uplink->lock);
    uplink->status.progress_ns = transfer->progress_ns;
    uplink->status.durable = MAX(uplink->status.durable, receipt->durable);
    uplink->status.stage = receipt->stage;
    take_requests(&uplink->status, receipt);
    uplink->status.is_last = receipt->is_last;
    uplink->status.is_quiet = receipt->is_quiet;
    uplink->status.timelines += receipt->stage == CT__STAGE__STAGE_FINISHED;
    transfer->closed_when_idle =
        receipt->stage == CT__STAGE__STAGE_FINISHED && receipt->durable == uplink->idle_number;
    transfer->lingers = receipt->lingers;
    buffer_add_string(&uplink->lines, receipt->summary);
    pthread_mutex_unlock(&uplink->lock);
    message_free(receipt);
    return 0;
}

static int send_next(struct uplink *uplink, struct transfer *transfer, struct error *err)
{
    if (transfer->stage != CT__STAGE__STAGE_COLLECTING)
        return 0;
    if (transfer->next <= transfer->durable + 1)
        transfer->progress_ns = clock_now_ns();
    if (clock_now_ns() - transfer->progress_ns > STALL_NS)
        return error_set(err, -ETIMEDOUT, "it has stopped answering");
    if (!rpc_stream_can_send(transfer->stream))
        return 0;

    int rc = spool_read(uplink->spool, &transfer->next, &transfer->bytes, err);
    if (rc > 0)
        rpc_stream_send(transfer->stream, transfer->bytes.data, transfer->bytes.size);
    else if (rc < 0)
        rpc_stream_wake(transfer->stream);
    /* A batch that cannot be read back is passed over; the gap in the numbers reports its loss. */
    transfer->next += rc != 0;
    return 0;
}

/* Returns 1 if the run has been closed with all that belongs to it. */
static int stream_spool(struct uplink *uplink, const struct connection *connection,
                        struct error *err)
{
    struct transfer transfer = {
        .stream = rpc_stream_open(connection->channel, METHOD_UPLOAD),
        /* Only this thread writes the status, so it can read it without the lock. */
        .durable = uplink->status.durable,
        .next = uplink->status.durable + 1,
    };
    int rc = transfer.stream ? 0 : error_no_memory(err);

    set_stream(uplink, transfer.stream);
    spool_release(uplink->spool, transfer.durable);
    while (rc == 0 && transfer.stage != CT__STAGE__STAGE_FINISHED && !is_stopping(uplink)) {
        rc = send_next(uplink, &transfer, err);
        if (rc == 0 && (rc = rpc_stream_poll(transfer.stream, POLL_MS, &transfer.bytes, err)) > 0)
            rc = take_receipt(uplink, &transfer, err);
    }
    set_stream(uplink, NULL);
    rpc_stream_close(transfer.stream);
    buffer_free(&transfer.bytes);
    if (rc < 0)
        error_format(err, "lost the collector at %s: %s",
                     endpoint_format(&connection->endpoint).text, err->message);
    else
        error_format(err, "the collector at %s has already written its timeline",
                     endpoint_format(&connection->endpoint).text);
    if (rc == 0 && transfer.lingers)
        return -EAGAIN;
    return rc < 0 ? rc : transfer.closed_when_idle;
}

/* `connection` is NULL when there is none, for the reason in `err`. */
static void publish(struct uplink *uplink, const struct connection *connection, bool hopeless,
                    const struct error *err)
{
    struct uplink_status *status = &uplink->status;

    pthread_mutex_lock(&uplink->lock);
    status->connected = connection;
    status->hopeless = hopeless;
    if (connection) {
        status->progress_ns = clock_now_ns();
        status->durable = MAX(status->durable, connection->welcome->durable);
        status->stage = CT__STAGE__STAGE_COLLECTING;
        status->is_last = status->is_quiet = false;
        status->capture.number = status->stacks.number = 0;
        status->runs_launcher = connection->welcome->runs_launcher;
        status->timeline = path_format("%s", connection->welcome->timeline);
        error_format(&status->problem, "the collector at %s does not answer",
                     endpoint_format(&connection->endpoint).text);
    } else {
        status->problem = *err;
    }
    buffer_add(&uplink->lines, uplink->finder.said.data, uplink->finder.said.size);
    uplink->finder.said.size = 0;
    pthread_mutex_unlock(&uplink->lock);
}

static void start_afresh(struct discovery *finder, bool looks_elsewhere)
{
    if (finder->started_pid)
        waitpid(finder->started_pid, NULL, 0);
    buffer_free(&finder->said);
    *finder = (struct discovery){.source = finder->source, .given_is_busy = looks_elsewhere};
}

static bool awaits_claims(const struct node_claims *claims, int64_t patience_ns)
{
    const struct run_claim *first = &claims->items[0];

    return claims->count && !first->marks[JOB_MARK_LAUNCH] && !first->is_launcher &&
           claims->count < (size_t)first->size &&
           clock_now_ns() - claims->since_ns < MIN(GATHER_CLAIMS_NS, patience_ns / 4);
}

/* Returns whether another try can help. */
static bool try_once(struct uplink *uplink)
{
    struct destination destination;
    struct connection connection;
    struct error err;

    pthread_mutex_lock(&uplink->lock);
    bool has_destination = uplink->has_destination;
    destination = uplink->destination;
    uplink->finder.claims = uplink->claims;
    pthread_mutex_unlock(&uplink->lock);
    /* After a closed run, only a further command needs a collector. */
    if (!has_destination || (uplink->status.timelines && spool_is_empty(uplink->spool)) ||
        awaits_claims(&uplink->finder.claims, destination.patience_ns))
        return true;

    int rc = discovery_connect(&uplink->finder, &destination, &connection, &err);
    bool is_sharded = uplink->finder.first_shard.addresses[0];

    if (is_sharded)
        pinger_follow(uplink->pinger, &uplink->finder.first_shard);
    if (rc == 0) {
        publish(uplink, &connection, false, NULL);
        if (!is_sharded)
            pinger_start(uplink->pinger, &connection);
        rc = stream_spool(uplink, &connection, &err);
        if (!is_sharded)
            pinger_stop(uplink->pinger);
        connection_close(&connection);
    }
    if (rc > 0)
        start_afresh(&uplink->finder, !destination.is_only_given);
    bool hopeless = rc == 0 || rc == -EACCES || rc == -ENOTSUP || rc == -EINVAL;
    publish(uplink, NULL, hopeless, &err);
    return !hopeless;
}

static void *run(void *context)
{
    struct uplink *uplink = context;
    int64_t pause_ns = FIRST_RETRY_NS;

    while (!is_stopping(uplink) && try_once(uplink)) {
        for (int64_t slept_ns = 0; slept_ns < pause_ns && !is_stopping(uplink);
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
    uplink->finder.source = source;
    uplink->finder.found_before = found_before;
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
    pthread_mutex_lock(&uplink->lock);
    uplink->stopping = true;
    pthread_mutex_unlock(&uplink->lock);
    uplink_wake(uplink);
    /* Polled, since ThreadSanitizer does not know pthread_clockjoin_np(). */
    while (pthread_tryjoin_np(uplink->thread, NULL) != 0) {
        if (clock_now_ns() > deadline_ns)
            return false;
        clock_sleep_ns(NS_PER_MS);
    }
    pthread_mutex_destroy(&uplink->lock);
    buffer_free(&uplink->finder.said);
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
