#include "agent/probe/nccl/channels.h"

#include "agent/probe/nccl/enqueue.h"
#include "agent/probe/nccl/proxy.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/model/nccl_events.h"

/* The GPU's clock may fall behind the host's by one part in this many. */
#define GPU_DRIFT_DIVISOR 5000

struct nccl_run {
    int64_t operation;
    uint64_t id;
    int channels; /* how many are working */
    int64_t first_ns, last_ns;
};

NCCL_OBJECT_FITS(struct nccl_run);

static PROBE_THREAD_LOCAL struct {
    int64_t offset_ns; /* an upper bound on host time minus GPU time */
    int64_t observed_ns;
} gpu_clock;

/* Converts a GPU time that has just been reported. A report always comes after its timestamp, so
 * the promptest one gives the best offset. A timestamp that is stale, or 0, merely looks like a
 * very late report. */
static int64_t to_host_ns(int64_t gpu_ns)
{
    int64_t now_ns = clock_now_ns(), seen_ns = now_ns - gpu_ns;
    int64_t allowed_ns = gpu_clock.offset_ns + (now_ns - gpu_clock.observed_ns) / GPU_DRIFT_DIVISOR;

    gpu_clock.offset_ns = gpu_clock.observed_ns ? MIN(seen_ns, allowed_ns) : seen_ns;
    gpu_clock.observed_ns = now_ns;
    return gpu_ns + gpu_clock.offset_ns;
}

struct nccl_run *nccl_channel_begin(int64_t operation, int64_t gpu_ns)
{
    static struct label name = LABEL_LASTING(NCCL_RUNNING);
    struct nccl_run *run = nccl_proxy_find_or_add(NCCL_RUNS, (uint64_t)operation);
    struct fields fields;

    if (!run)
        return NULL;
    if (run->channels++) {
        run->first_ns = MIN(run->first_ns, gpu_ns);
        return run;
    }
    fields_start(&fields, FIELD_OPERATION, operation);
    fields_set(&fields, FIELD_ASYNC, 1);
    run->operation = operation;
    run->first_ns = run->last_ns = gpu_ns;
    to_host_ns(gpu_ns);
    run->id = recorder_begin(CATEGORY_NCCL, &name,
                             nccl_enqueue_admit_run(operation, gpu_clock.observed_ns), &fields);
    return run;
}

void nccl_channel_stopped(struct nccl_run *run, int64_t gpu_ns)
{
    run->last_ns = MAX(run->last_ns, gpu_ns);
}

void nccl_channel_end(struct nccl_run *run)
{
    struct fields fields;

    if (--run->channels)
        return;
    int64_t end_ns = to_host_ns(run->last_ns);
    fields_start(&fields, FIELD_GPU_START_NS, run->first_ns);
    fields_set(&fields, FIELD_GPU_NS, run->last_ns - run->first_ns);
    fields_set(&fields, FIELD_SLACK_NS, gpu_clock.observed_ns - end_ns);
    recorder_end(run->id, gpu_clock.observed_ns, &fields);
    nccl_proxy_remove(NCCL_RUNS, (uint64_t)run->operation, run);
}
