#include "collector/job/acks.h"

/* Far less than a client accepts in one message. */
#define MAX_LINES_BYTES (1 << 20)

#define SHOW_PROGRESS_EVERY_NS (500 * NS_PER_MS)

/* The stream whose agent prints lines for the user, or NULL. */
static struct job_stream *printing_stream(const struct job *job)
{
    struct job_stream *rank_0 = job->progress.of_rank_0;
    bool answers = rank_0 && rank_0->peer &&
                   (rank_0->idle || job->heard_ns - rank_0->heard_ns < JOB_SILENT_NS);

    /* Every shard has the same lines, so only the one with rank 0 sends them. */
    if (job_is_sharded(job) && !rank_0)
        return NULL;
    return answers ? rank_0 : job->progress.latest;
}

/* Drops the lines that were offered to this stream, if its acknowledgement has left with them. */
static void settle_lines(struct job_stream *stream)
{
    struct job *job = stream->job;

    if (stream != job->offered_to)
        return;
    job->offered_to = NULL;
    if (rpc_peer_is_behind(stream->peer))
        return;
    job->lines.size -= job->offered_bytes;
    memmove(job->lines.data, job->lines.data + job->offered_bytes, job->lines.size);
}

static const char *offer_lines(struct job *job, struct job_stream *stream)
{
    settle_lines(stream);
    if (!job->lines.size || stream != printing_stream(job))
        return "";
    if (job->offered_to)
        settle_lines(job->offered_to);
    job->offered_to = job->lines.size ? stream : NULL;
    job->offered_bytes = job->lines.size;
    return buffer_string(&job->lines);
}

void acks_send(struct job_stream *stream)
{
    struct job *job = stream->job;
    Ct__Receipt ack = CT__RECEIPT__INIT;

    if (!stream->peer)
        return;
    ack.durable = stream->durable;
    ack.stage = job->finish.has_announced ? CT__STAGE__STAGE_FINISHED : job->stage;
    ack.lingers = job->finish.has_announced && job_finish_lingers(&job->finish);
    ack.summary = (char *)offer_lines(job, stream);
    /* These matter only to an agent that has nothing more to send. */
    if (stream->idle) {
        struct job_totals totals = shard_progress_totals(job);

        ack.is_last = stream == job->progress.latest && totals.is_complete;
        ack.is_quiet = totals.is_quiet;
    }
    if (job->stage == CT__STAGE__STAGE_COLLECTING)
        ack.capture = captures_latest(&job->captures);
    rpc_peer_send(stream->peer, &ack);
}

void acks_add_lines(struct job *job, const char *lines)
{
    size_t size = strnlen(lines, MAX_LINES_BYTES - job->lines.size);

    buffer_add(&job->lines, lines, size);
    if (job->stage == CT__STAGE__STAGE_COLLECTING && printing_stream(job))
        acks_send(printing_stream(job));
}

void acks_broadcast(struct job *job)
{
    MAP_EACH (slot, &job->progress.streams)
        acks_send(slot->pointer);
}

void acks_show_progress(struct job *job)
{
    if (clock_now_ns() - job->shown_progress_ns < SHOW_PROGRESS_EVERY_NS)
        return;
    job->shown_progress_ns = clock_now_ns();
    MAP_EACH (slot, &job->progress.streams) {
        struct job_stream *stream = slot->pointer;

        if (stream->idle)
            acks_send(stream);
    }
}

static void detach(struct job_stream *stream)
{
    settle_lines(stream);
    *rpc_peer_data(stream->peer) = NULL;
    stream->peer = NULL;
}

void acks_hang_up(struct job_stream *stream, const char *reason)
{
    struct rpc_peer *peer = stream->peer;

    if (!peer)
        return;
    detach(stream);
    rpc_peer_finish(peer, -EIO, reason);
}

/* A connection that closes soon after a batch means that the agent has gone. A failing network is
 * silent first, and closes the connection only after a timeout. */
void acks_note_closed(struct job_stream *stream)
{
    stream->has_left = clock_now_ns() - stream->heard_ns < JOB_SILENT_NS;
    detach(stream);
}
