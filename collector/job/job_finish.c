#include "collector/job/job_finish.h"

#include <assert.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/text.h"
#include "collector/job/acks.h"
#include "collector/job/job_log.h"
#include "collector/job/timeline_task.h"
#include "collector/output/provenance.h"

#define CHECK_ROOM_EVERY_NS (250 * NS_PER_MS)
#define FIRST_PAUSE_NS NS_PER_S
#define LONGEST_PAUSE_NS (300 * NS_PER_S)

/* Unless space is freed, pause for at least this many times the duration of the failed try. */
#define PAUSE_FACTOR 10

#define LEAST_GAIN_BYTES (1 << 20)

void job_finish_begin(struct job *job)
{
    assert(job->stage == CT__STAGE__STAGE_WRITING);
    store_writer_close(&job->store);
    if (job->progress.latest)
        return;
    if (job->options->is_shared)
        job_log(job, "clustertrace: no batch came, so there is no timeline");
    outputs_seal(&job->outputs);
    outputs_release(&job->outputs, true);
    job->is_discarded = true;
}

static int64_t free_bytes(const struct job *job)
{
    struct statvfs disk;
    return statvfs(job->outputs.store.text, &disk) == 0 ? (int64_t)(disk.f_bavail * disk.f_frsize)
                                                        : 0;
}

/* Each try may fill the disk once more, so after a failure the next is due when there is clearly
 * more free space. A quota does not show in that, so one is also due after a pause that doubles. */
static bool is_try_due(struct job *job)
{
    struct job_finish *finish = &job->finish;
    int64_t now_ns = clock_now_ns();

    if (now_ns >= finish->due_ns)
        return true;
    if (now_ns - finish->checked_ns < CHECK_ROOM_EVERY_NS)
        return false;
    finish->checked_ns = now_ns;
    return free_bytes(job) - finish->free_bytes >= MAX(finish->free_bytes / 2, LEAST_GAIN_BYTES);
}

/* Adds what follows the child's summary or error: the remedy, and why the collector stays. */
static void add_next_steps(const struct job *job, struct buffer *out)
{
    const struct job_finish *finish = &job->finish;

    if (job_is_sharded(job))
        shard_progress_add_summary(job, out);
    if (finish->has_failed && !out->size)
        buffer_add_string(out, "error: the process that writes the timeline was killed\n");
    if (finish->has_failed || finish->awaits_room)
        timeline_task_add_remedy(job->outputs.store.text, 0, out);
    if (finish->awaits_room)
        buffer_add_string(out, "clustertrace: the events are safe, and the collector writes the "
                               "timeline when there is room\n");
    if (finish->awaits_nodes)
        buffer_add_string(out, "clustertrace: the job may still run, so the collector stays, and "
                               "writes the timeline again if a node returns\n");
    if (job_finish_lingers(finish) && finish->is_in_foreground)
        buffer_printf(out, "clustertrace: to end it, press Ctrl-C or run: kill %d\n", getpid());
}

/* Prints the outcome, sends it to rank 0, and releases the agents. */
static void announce(struct job *job)
{
    struct buffer *messages = &job->finish.writer.messages, for_rank_0 = {0};

    timeline_task_split_summary(messages, &for_rank_0);
    add_next_steps(job, messages);
    add_next_steps(job, &for_rank_0);
    job_log(job, buffer_string(messages));
    job->finish.has_announced = true;
    acks_add_lines(job, buffer_string(&for_rank_0));
    acks_broadcast(job);
    buffer_free(&for_rank_0);
}

/* A single job that lingers gives up its names, so that a rerun gets the files that the user asked
 * for. `collector serve` keeps the lock, and a rerun there gets a number. */
static void release_store(struct job *job)
{
    if (job->options->is_shared && job->stage == CT__STAGE__STAGE_FINISHED &&
        !job->finish.has_failed)
        provenance_finish(&job->outputs);
    claims_save(&job->claims, job->outputs.store.text);
    if (!job_finish_lingers(&job->finish)) {
        outputs_seal(&job->outputs);
        outputs_release(&job->outputs, false);
    } else if (!job->options->is_shared) {
        outputs_suspend(&job->outputs);
    }
}

static void end_try(struct job *job, bool lacks_room)
{
    struct job_finish *finish = &job->finish;

    finish->awaits_room = lacks_room && finish->may_await_room;
    if (finish->writer.succeeded)
        provenance_add_file(&job->outputs, job->outputs.timeline.text);
    if (finish->awaits_room) {
        int64_t now_ns = clock_now_ns();

        finish->pause_ns = CLAMP(2 * finish->pause_ns, FIRST_PAUSE_NS, LONGEST_PAUSE_NS);
        finish->due_ns = now_ns + MAX(finish->pause_ns, PAUSE_FACTOR * (now_ns - finish->began_ns));
        finish->free_bytes = free_bytes(job);
    } else {
        finish->has_failed = !finish->writer.succeeded && !job_is_sharded(job);
        job->stage = CT__STAGE__STAGE_FINISHED;
    }
    /* This comes first: the job may start again as soon as its agents hear of the end. */
    release_store(job);
    if (!finish->has_announced || !finish->awaits_room)
        announce(job);
    subprocess_stop(&finish->writer);
}

static void start_try(struct job *job)
{
    struct buffer *messages = &job->finish.writer.messages;
    struct error err;
    int rc = outputs_make_way(&job->outputs, &err);

    job->finish.began_ns = clock_now_ns();
    if (rc == 0) {
        timeline_task_start(job, &job->finish.writer, job->outputs.timeline.text, 0);
        return;
    }
    buffer_add_string(messages, "error: ");
    text_add_printable(messages, err.message);
    buffer_add_char(messages, '\n');
    end_try(job, outputs_is_disk_full(rc));
}

bool job_finish_poll(struct job *job, bool may_start)
{
    struct subprocess *writer = &job->finish.writer;
    struct error ignored;

    /* A shard holds only a part of the job, so it writes no timeline. */
    if (job_is_sharded(job) || subprocess_poll(writer)) {
        end_try(job, writer->exit_status == TIMELINE_TASK_EXIT_NO_ROOM);
    } else if (subprocess_is_running(writer)) {
        if (subprocess_has_worked(writer))
            acks_show_progress(job);
    } else if (may_start && is_try_due(job) && outputs_relock(&job->outputs, &ignored) == 0) {
        start_try(job);
        return true;
    }
    return false;
}

int job_finish_cancel(struct job *job, struct error *err)
{
    if (!job->finish.has_announced || subprocess_is_running(&job->finish.writer))
        return error_set(err, -EAGAIN, "it is writing the job's timeline");
    int rc = outputs_relock(&job->outputs, err);

    if (rc == 0 && (rc = job_reopen(job, err)) < 0)
        release_store(job);
    return rc;
}
