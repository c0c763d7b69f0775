#include "collector/job/captures.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/text.h"
#include "collector/job/acks.h"
#include "collector/job/job_commit.h"
#include "collector/job/timeline_task.h"
#include "collector/output/provenance.h"
#include "store/file_names.h"

/* A command that has not called for this long has gone. */
#define ABANDONED_NS (10 * NS_PER_S)

/* One failed rank brings down the others, and one recall covers them all. */
#define RECALL_EVERY_NS (10 * NS_PER_S)

/* A node waits half of --wait for its GPUs, and at most this long. */
#define LONGEST_GPU_WAIT_NS (5 * NS_PER_S)

/* CUPTI holds a busy GPU's records for a few tenths of a second, which is no sign of a hang. */
#define LEAST_FLUSH_AGE_NS (500 * NS_PER_MS)

/* Longer than an agent waits for its processes to flush. Old agents never answer the order. */
#define FLUSH_WAIT_NS (4 * NS_PER_S)

#define MAX_NAMED_HOSTS 32

const char *captures_extension(Ct__Format format)
{
    static const char *const extensions[] = {".json.gz", ".json", ".pftrace"};
    return (size_t)format < ARRAY_LEN(extensions) ? extensions[format] : NULL;
}

static struct path counter_path(const struct job *job)
{
    return path_format("%s/captures", job->outputs.store.text);
}

static uint32_t read_counter(const struct job *job)
{
    char text[16];
    const char *digits = text;

    file_read_text(counter_path(job).text, text, sizeof(text));
    int64_t saved = text_take_number(&digits);

    return (uint32_t)CLAMP(saved, 0, UINT32_MAX - 1);
}

void captures_resume(struct job *job)
{
    job->captures.deaths = job->progress.deaths;
    job->captures.last_number = MAX(read_counter(job), job->progress.capture);
}

/* Returns a number above `last` that no earlier collector of this job has used. The counter's file
 * is overwritten in place, which works even on a full disk. */
static uint32_t next_number(const struct job *job, uint32_t last)
{
    struct path path = counter_path(job);
    uint32_t saved = read_counter(job);
    uint32_t number = MIN(MAX(saved, last), UINT32_MAX - 1) + 1;
    struct path line = path_format("%u\n", number);
    int fd = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

    if (fd >= 0) {
        if (file_write_all(fd, line.text, strlen(line.text)) == 0)
            fdatasync(fd);
        close(fd);
    }
    return number;
}

static Ct__Capture *borrow_latest(struct captures *captures)
{
    if (!captures_latest(captures))
        ct__capture__init(&captures->latest);
    return &captures->latest;
}

static void send_order(struct job *job, Ct__Recall recall, int64_t start_ns, int64_t duration_ns,
                       int64_t gpu_wait_ns)
{
    struct captures *captures = &job->captures;
    Ct__Capture *latest = borrow_latest(captures);

    captures->last_number = next_number(job, MAX(captures->last_number, job->progress.capture));
    latest->number = captures->last_number;
    latest->recall = recall;
    latest->start_ns = duration_ns ? start_ns : 0;
    latest->end_ns = latest->start_ns + duration_ns;
    latest->gpu_wait_ns = gpu_wait_ns;
    acks_broadcast(job);
}

/* It flushes the GPUs too: after a rank fails, the launcher soon kills the others, and whatever
 * CUPTI holds is lost with them. */
void captures_recall(struct job *job, Ct__Recall recall)
{
    send_order(job, recall, 0, 0, LEAST_FLUSH_AGE_NS);
}

static bool is_in_progress(const struct captures *captures)
{
    return captures->phase == CT__CAPTURE_PHASE__CAPTURE_RECORDING ||
           captures->phase == CT__CAPTURE_PHASE__CAPTURE_WRITING;
}

static int check_order(const struct job *job, const Ct__CaptureOrder *order, struct error *err)
{
    if (order->duration_ns < 0 || order->duration_ns > CAPTURES_MAX_NS || order->wait_ns < 0 ||
        order->wait_ns > CAPTURES_MAX_NS || !captures_extension(order->format) ||
        !batch_is_time(order->start_ns))
        return error_set(err, -EINVAL, "the order's times or format are out of range");
    if (captures_are_busy(&job->captures))
        return error_set(err, -EBUSY, "capture %u of job %s is under way; try again after it",
                         job->captures.number, job->source.job);
    if (job_is_sharded(job) != (order->number > 0))
        return error_set(err, -EINVAL,
                         "it is a shard, and this command is too old for shards; upgrade it");
    if (order->number && order->number <= MAX(job->captures.last_number, job->progress.capture))
        return error_set(err, -EBUSY, "another capture has just begun; try again");
    if (job->store.is_blocked)
        return error_set(err, -EBUSY, "%s; make room first", job->store.problem.message);
    /* A shard whose nodes have finished must still contribute their metadata. */
    if (!job->progress.busy_streams && !job_is_sharded(job))
        return error_set(err, -EINVAL, "no rank of job %s is running", job->source.job);
    return 0;
}

/* A node that has long been silent is not waited for, though the warning names it. */
static bool is_awaited(const struct job *job, const struct job_stream *stream)
{
    return clock_now_ns() - stream->heard_ns < job->options->silence_ns;
}

int64_t captures_order_flush(struct job *job, int64_t age_ns)
{
    Ct__Capture *latest = borrow_latest(&job->captures);
    int64_t now_ns = clock_now_ns();

    /* This order replaces the previous one, so it must cover that for nodes which have not seen
     * it. */
    if (latest->flush_id && !captures_flush_is_over(job, latest->flush_id))
        age_ns = MIN(age_ns, latest->flush_age_ns);
    latest->flush_id = now_ns;
    latest->flush_age_ns = MAX(age_ns, LEAST_FLUSH_AGE_NS);
    acks_broadcast(job);
    return latest->flush_id;
}

bool captures_flush_is_over(struct job *job, int64_t id)
{
    bool is_recent = id > clock_now_ns() - FLUSH_WAIT_NS;

    MAP_EACH (slot, &job->progress.streams) {
        const struct job_stream *stream = slot->pointer;

        if (is_recent && stream->flushed_id < id && !stream->idle && stream->peer &&
            is_awaited(job, stream))
            return false;
    }
    job_commit_sync(job);
    return true;
}

/* A file that the command will fetch is hidden in the store. A shard writes its part of the
 * capture as a segment, not as a timeline. */
static struct path choose_file(const struct job *job, const Ct__CaptureOrder *order)
{
    if (!job->captures.is_private)
        return outputs_capture(job->outputs.timeline.text, job->captures.number);
    return path_format("%s/.capture%s", job->outputs.store.text,
                       order->number ? CAPTURES_EXCERPT_EXTENSION
                                     : captures_extension(order->format));
}

int captures_order(struct job *job, const Ct__CaptureOrder *order, struct error *err)
{
    struct captures *captures = &job->captures;
    int rc = check_order(job, order, err);

    if (rc < 0)
        return rc;
    if (order->number)
        captures->last_number = order->number - 1;
    int64_t start_ns = order->number ? order->start_ns : clock_now_ns() + CAPTURES_LEAD_NS;

    send_order(job, order->duration_ns ? CT__RECALL__RECALL_NONE : CT__RECALL__RECALL_LATEST,
               start_ns, order->duration_ns, MIN(order->wait_ns / 2, LONGEST_GPU_WAIT_NS));
    captures->phase = CT__CAPTURE_PHASE__CAPTURE_RECORDING;
    captures->number = captures->latest.number;
    captures->asked_ns = clock_now_ns();
    captures->deadline_ns = captures->asked_ns + order->wait_ns +
                            (order->duration_ns ? CAPTURES_LEAD_NS + order->duration_ns : 0);
    captures->is_private = order->is_private || order->number;
    captures->timeline = choose_file(job, order);
    captures->awaited_streams = 0;
    captures->nodes = (uint32_t)job->progress.busy_streams;
    MAP_EACH (slot, &job->progress.streams) {
        struct job_stream *stream = slot->pointer;

        stream->owes_capture = !stream->idle;
        stream->is_awaited = stream->owes_capture && is_awaited(job, stream);
        captures->awaited_streams += stream->is_awaited;
    }
    return 0;
}

void captures_note(struct captures *captures, struct job_stream *stream, const Ct__Batch *batch)
{
    bool delivered = stream->idle;

    if (batch->flushed_id)
        stream->flushed_id = batch->flushed_id;
    for (size_t i = 0; i < batch->n_windows; i++)
        delivered |= batch->windows[i]->capture == captures->number;
    if (!delivered)
        return;
    captures->awaited_streams -= stream->is_awaited;
    stream->owes_capture = stream->is_awaited = false;
}

int captures_follow(struct captures *captures, uint32_t number, struct error *err)
{
    if (!captures_are_busy(captures) || number != captures->number)
        return error_set(err, -EINVAL, "it is no longer serving capture %u", number);
    captures->asked_ns = clock_now_ns();
    return 0;
}

void captures_close(struct captures *captures)
{
    subprocess_stop(&captures->writer);
    if (captures_are_busy(captures) && captures->is_private)
        unlink(captures->timeline.text);
    buffer_free(&captures->lines);
    captures->phase = CT__CAPTURE_PHASE__CAPTURE_NONE;
}

void captures_release(struct captures *captures)
{
    if (!is_in_progress(captures))
        captures_close(captures);
}

/* Adds a warning that names the nodes whose part has not arrived. */
static void name_missing(struct job *job)
{
    struct buffer *lines = &job->captures.lines;
    size_t count = 0;

    MAP_EACH (slot, &job->progress.streams) {
        const struct job_stream *stream = slot->pointer;

        if (!stream->owes_capture || ++count > MAX_NAMED_HOSTS)
            continue;
        buffer_add_string(lines, count == 1 ? "warning: the capture lacks the part of " : ", ");
        text_add_printable(lines, stream->host[0] ? stream->host : "a node that has sent nothing");
    }
    if (count > MAX_NAMED_HOSTS)
        buffer_printf(lines, " and %zu more", count - MAX_NAMED_HOSTS);
    if (count)
        buffer_add_string(lines, "; it may still reach the store\n");
}

/* Frees the capture's name by renaming an earlier run's capture. A file that has a store is another
 * job's timeline, so then the capture takes a number instead. */
static void make_way(struct path *timeline)
{
    struct path wanted = *timeline;
    struct error ignored;

    if (file_exists(wanted.text) && !file_exists(file_names_store(wanted.text).text))
        outputs_set_aside(wanted.text, false, &ignored);
    for (int number = 1;
         file_exists(timeline->text) || file_exists(file_names_store(timeline->text).text);
         number++)
        *timeline = file_names_numbered(wanted.text, number);
}

static void start_writing(struct job *job)
{
    struct captures *captures = &job->captures;

    job_commit_sync(job);
    name_missing(job);
    if (!captures->is_private)
        make_way(&captures->timeline);
    captures->phase = CT__CAPTURE_PHASE__CAPTURE_WRITING;
    timeline_task_start(job, &captures->writer, captures->timeline.text, captures->number);
}

static void finish_writing(struct job *job)
{
    struct captures *captures = &job->captures;
    bool is_whole = !captures->lines.size && captures->writer.succeeded;

    buffer_add_string(&captures->lines, buffer_string(&captures->writer.messages));
    if (captures->writer.succeeded && !captures->is_private)
        provenance_add_file(&job->outputs, captures->timeline.text);
    if (!is_whole && !job_is_sharded(job))
        timeline_task_add_remedy(job->outputs.store.text, captures->number, &captures->lines);
    captures->phase = captures->writer.succeeded ? CT__CAPTURE_PHASE__CAPTURE_WRITTEN
                                                 : CT__CAPTURE_PHASE__CAPTURE_FAILED;
}

static bool has_waited_enough(const struct job *job)
{
    int64_t now_ns = clock_now_ns();

    return !job->captures.awaited_streams || now_ns > job->captures.deadline_ns ||
           now_ns - job->heard_ns > job->options->silence_ns;
}

static void recall_after_death(struct job *job)
{
    struct captures *captures = &job->captures;
    uint64_t deaths = shard_progress_totals(job).deaths;

    if (deaths <= captures->deaths)
        return;
    captures->deaths = deaths;
    if (!job->progress.busy_streams ||
        (captures->recalled_ns && clock_now_ns() - captures->recalled_ns < RECALL_EVERY_NS))
        return;
    captures->recalled_ns = clock_now_ns();
    captures_recall(job, CT__RECALL__RECALL_LATEST);
}

void captures_poll(struct job *job)
{
    struct captures *captures = &job->captures;

    recall_after_death(job);
    if (captures->phase == CT__CAPTURE_PHASE__CAPTURE_RECORDING && has_waited_enough(job))
        start_writing(job);
    if (subprocess_poll(&captures->writer))
        finish_writing(job);
    if (captures_are_busy(captures) && clock_now_ns() - captures->asked_ns > ABANDONED_NS)
        captures_release(captures);
}
