#include "collector/job/acks.h"

/* Far less than a client takes in one message. */
#define MAX_LINES_BYTES (1 << 20)

static struct job_progress_stream *speaker(const struct run *run)
{
    struct job_progress_stream *rank_0 = run->ledger.of_rank_0;
    bool answers = rank_0 && rank_0->peer &&
                   (rank_0->idle || run->heard_ns - rank_0->heard_ns < RUN_SILENT_NS);

    /* Each shard has the same to say. */
    return answers || (run_is_sharded(run) && !rank_0) ? rank_0 : run->ledger.latest;
}

void acks_settle(struct job_progress_stream *stream)
{
    struct run *run = stream->run;

    if (stream != run->offered_to)
        return;
    run->offered_to = NULL;
    if (rpc_peer_is_behind(stream->peer))
        return;
    run->lines.size -= run->offered_bytes;
    memmove(run->lines.data, run->lines.data + run->offered_bytes, run->lines.size);
}

static const char *offer_lines(struct run *run, struct job_progress_stream *stream)
{
    acks_settle(stream);
    if (!run->lines.size || stream != speaker(run))
        return "";
    if (run->offered_to)
        acks_settle(run->offered_to);
    run->offered_to = run->lines.size ? stream : NULL;
    run->offered_bytes = run->lines.size;
    return buffer_string(&run->lines);
}

void acks_send(struct job_progress_stream *stream)
{
    struct run *run = stream->run;
    Ct__Receipt receipt = CT__RECEIPT__INIT;

    if (!stream->peer)
        return;
    receipt.durable = stream->durable;
    receipt.stage = run->has_announced ? CT__STAGE__STAGE_FINISHED : run->stage;
    receipt.lingers = run->lingers;
    receipt.summary = (char *)offer_lines(run, stream);
    /* Only an agent with nothing more to send heeds these. */
    if (stream->idle) {
        struct totals totals = shard_progress_totals(run);

        receipt.is_last = stream == run->ledger.latest && totals.is_complete;
        receipt.is_quiet = totals.is_quiet;
    }
    if (run->stage == CT__STAGE__STAGE_COLLECTING) {
        receipt.capture = captures_latest(&run->captures);
        receipt.stacks = run->watchdog.request.number ? &run->watchdog.request : NULL;
    }
    rpc_peer_send(stream->peer, &receipt);
}

void acks_add_lines(struct run *run, const char *lines)
{
    size_t size = strnlen(lines, MAX_LINES_BYTES - run->lines.size);

    buffer_add(&run->lines, lines, size);
    if (run->stage == CT__STAGE__STAGE_COLLECTING && speaker(run))
        acks_send(speaker(run));
}
