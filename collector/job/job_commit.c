#include "collector/job/job_commit.h"

#include "base/hash.h"
#include "collector/job/acks.h"

/* Batches that arrive within this time share one sync to disk. */
#define SYNC_AFTER_NS (100 * NS_PER_MS)

bool job_commit_append(struct job *job, const struct buffer *batch)
{
    if (!job->unsynced_ns)
        job->unsynced_ns = clock_now_ns();
    return store_writer_append(&job->store, batch);
}

int job_commit_refuse(const struct job *job, struct error *err)
{
    return error_set(err, -EIO, "it can store nothing for now (%s)", job->store.problem.message);
}

/* Whether a failed write has lost batches of the stream, which its agent must send again. */
static bool is_behind(const struct job_stream *stream)
{
    return stream->stored < stream->recorded;
}

int job_commit_record(struct job *job, struct job_stream *stream, const Ct__Batch *batch,
                      struct error *err)
{
    job->behind_streams -= is_behind(stream);
    int rc = job_progress_record(&job->progress, batch, err);

    job->behind_streams += is_behind(stream);
    if (!stream->is_unsynced) {
        stream->is_unsynced = true;
        stream->next_unsynced = job->unsynced;
        job->unsynced = stream;
    }
    /* An agent that has finished delays the job's exit until it is acknowledged. */
    if (stream->idle)
        job->unsynced_ns = JOB_SYNC_AT_ONCE;
    return rc;
}

/* Forgets the stream's batches since the last sync, and makes its agent send them again. */
static void roll_back(struct job *job, struct job_stream *stream)
{
    struct error reason;

    job->behind_streams -= is_behind(stream);
    stream->stored = stream->durable;
    job->behind_streams += is_behind(stream);
    (void)job_commit_refuse(job, &reason);
    acks_hang_up(stream, reason.message);
}

/* After a failed commit. The collector's own batch that names the reference clock may be among the
 * lost, so it is written again in a new stream, which then has no gap. */
static void roll_back_all(struct job *job)
{
    job->source.stream = hash_random();
    job->source.batches = 0;
    job->has_clock_batch = false;
    job->unsynced_ns = 0;
    for (; job->syncing; job->syncing = job->syncing->next_syncing)
        roll_back(job, job->syncing);
    for (; job->unsynced; job->unsynced = job->unsynced->next_unsynced) {
        job->unsynced->is_unsynced = false;
        roll_back(job, job->unsynced);
    }
}

static void acknowledge(struct job *job)
{
    /* Rank 0's agent always gets one, since it may be waiting to hear that the others have
     * finished. */
    struct job_stream *rank_0 = job->progress.of_rank_0;

    for (struct job_stream *stream; (stream = job->syncing);) {
        job->syncing = stream->next_syncing;
        stream->durable = stream->syncing;
        acks_send(stream);
        rank_0 = stream == rank_0 ? NULL : rank_0;
    }
    if (rank_0)
        acks_send(rank_0);
}

static void finish_commit(struct job *job)
{
    bool syncs = job->store.is_committing && job->store.commit.syncs;

    if (!store_writer_finish_commit(&job->store))
        roll_back_all(job);
    else if (syncs)
        acknowledge(job);
}

/* Waits for the previous commit, and starts the next if there is anything to write. */
static void commit(struct job *job, bool syncs)
{
    finish_commit(job);
    if (!job->unsynced_ns)
        return;
    syncs |= store_writer_ends_segment(&job->store);
    if (syncs || job->store.gathered.size)
        store_writer_commit(&job->store, syncs);
    if (!syncs)
        return;
    job->unsynced_ns = 0;
    job->syncing = job->unsynced;
    for (; job->unsynced; job->unsynced = job->unsynced->next_unsynced) {
        job->unsynced->is_unsynced = false;
        job->unsynced->syncing = job->unsynced->stored;
        job->unsynced->next_syncing = job->unsynced->next_unsynced;
    }
}

void job_commit_if_full(struct job *job)
{
    if (store_writer_is_full(&job->store))
        commit(job, false);
}

void job_commit_sync(struct job *job)
{
    commit(job, true);
    finish_commit(job);
}

void job_commit_poll(struct job *job)
{
    if (!store_writer_is_busy(&job->store))
        commit(job, clock_now_ns() - job->unsynced_ns > SYNC_AFTER_NS);
}
