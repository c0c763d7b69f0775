#include "collector/job/live_bandwidth.h"

#include "collector/job/job.h"

/* The marks also move after this many bytes, so a measurement covers at most twice as many. */
#define MARK_EVERY_BYTES (INT64_C(4) << 20)

static void forget(struct live_bandwidth *bandwidth)
{
    message_free(bandwidth->traffic);
    bandwidth->traffic = NULL;
}

void live_bandwidth_close(struct live_bandwidth *bandwidth)
{
    subprocess_stop(&bandwidth->task);
    forget(bandwidth);
}

static void move_marks(struct job *job, int64_t every_ns)
{
    struct live_bandwidth *bandwidth = &job->bandwidth;
    struct live_bandwidth_mark now = {job->store.end, clock_now_ns(), job->store.appended_bytes,
                                      job->progress.transfers};

    if (!bandwidth->newer.time_ns) {
        bandwidth->older = bandwidth->newer = now;
        bandwidth->measured_ns = now.time_ns;
    }
    if (now.time_ns - bandwidth->newer.time_ns < every_ns &&
        now.appended_bytes - bandwidth->newer.appended_bytes < MARK_EVERY_BYTES)
        return;
    bandwidth->older = bandwidth->newer;
    bandwidth->newer = now;
    if (bandwidth->older.transfers == now.transfers)
        forget(bandwidth);
}

bool live_bandwidth_poll(struct job *job)
{
    int64_t every_ns = job->options->measure_every_ns;
    struct live_bandwidth *bandwidth = &job->bandwidth;
    bool collects = job->stage == CT__STAGE__STAGE_COLLECTING;

    if (!every_ns)
        return false;
    if (subprocess_poll(&bandwidth->task)) {
        forget(bandwidth);
        if (bandwidth->task.succeeded)
            bandwidth->traffic = message_unpack(
                &ct__traffic__descriptor, bandwidth->task.output.data, bandwidth->task.output.size);
    }
    if (collects)
        move_marks(job, every_ns);
    return !subprocess_is_running(&bandwidth->task) &&
           bandwidth->measured_transfers != job->progress.transfers &&
           bandwidth->older.transfers != job->progress.transfers &&
           (!collects || clock_now_ns() - bandwidth->measured_ns >= every_ns);
}

void live_bandwidth_start(struct job *job)
{
    struct live_bandwidth *bandwidth = &job->bandwidth;
    struct path file = path_format("%u", bandwidth->older.place.file);
    struct path offset = path_format("%lld", (long long)bandwidth->older.place.offset);
    struct path slow = path_format("%g", job->options->slow_fraction);

    bandwidth->measured_ns = clock_now_ns();
    bandwidth->measured_transfers = job->progress.transfers;
    subprocess_start(&bandwidth->task,
                     (const char *[]){LIVE_BANDWIDTH_ARGUMENT, job->outputs.store.text, file.text,
                                      offset.text, slow.text, NULL});
}
