#include "collector/job/live_bandwidth.h"

#include "collector/job/job.h"

/* A measurement covers at most twice this. */
#define MARK_EVERY_BYTES (INT64_C(4) << 20)

static void forget(struct live_bandwidth *meter)
{
    message_free(meter->traffic);
    meter->traffic = NULL;
}

void live_bandwidth_close(struct live_bandwidth *meter)
{
    subprocess_stop(&meter->task);
    forget(meter);
}

static void move_marks(struct run *run, int64_t every_ns)
{
    struct live_bandwidth *meter = &run->meter;
    struct live_bandwidth_mark now = {run->keeper.end, clock_now_ns(), run->keeper.appended_bytes,
                                      run->ledger.transfers};

    if (!meter->newer.time_ns) {
        meter->older = meter->newer = now;
        meter->measured_ns = now.time_ns;
    }
    if (now.time_ns - meter->newer.time_ns < every_ns &&
        now.appended_bytes - meter->newer.appended_bytes < MARK_EVERY_BYTES)
        return;
    meter->older = meter->newer;
    meter->newer = now;
    if (meter->older.transfers == now.transfers)
        forget(meter);
}

bool live_bandwidth_tend(struct run *run, int64_t every_ns)
{
    struct live_bandwidth *meter = &run->meter;
    bool collects = run->stage == CT__STAGE__STAGE_COLLECTING;

    if (subprocess_poll(&meter->task)) {
        forget(meter);
        if (meter->task.succeeded)
            meter->traffic = message_unpack(&ct__traffic__descriptor, meter->task.output.data,
                                            meter->task.output.size);
    }
    if (collects)
        move_marks(run, every_ns);
    return !subprocess_is_running(&meter->task) &&
           meter->measured_transfers != run->ledger.transfers &&
           meter->older.transfers != run->ledger.transfers &&
           (!collects || clock_now_ns() - meter->measured_ns >= every_ns);
}

void live_bandwidth_start(struct run *run)
{
    struct live_bandwidth *meter = &run->meter;
    struct path file = path_format("%u", meter->older.place.file);
    struct path offset = path_format("%lld", (long long)meter->older.place.offset);
    struct path slow = path_format("%g", run->options->slow_fraction);

    meter->measured_ns = clock_now_ns();
    meter->measured_transfers = run->ledger.transfers;
    subprocess_start(&meter->task,
                     (const char *[]){LIVE_BANDWIDTH_ARGUMENT, run->outputs.store.text, file.text,
                                      offset.text, slow.text, NULL});
}
