#include "agent/probe/nccl/progress.h"

#include "agent/probe/nccl/proxy.h"
#include "base/clock.h"
#include "base/model/nccl_events.h"

NCCL_OBJECT_FITS(struct nccl_progress);

/* Enters a new state. Its event begins before the old one ends, so that a reader always finds one
 * open. */
static void enter(struct nccl_progress *progress, struct label *name, int64_t now_ns)
{
    uint64_t former = progress->id;
    struct fields fields;

    fields_start(&fields, FIELD_OPERATION, progress->operation);
    fields_set(&fields, FIELD_ASYNC, 1);
    fields_set(&fields, FIELD_TAG, progress->flags);
    progress->id = recorder_begin(CATEGORY_NCCL, name,
                                  nccl_enqueue_admit_run(progress->operation, now_ns), &fields);
    recorder_end(former, now_ns, NULL);
}

static void post(struct nccl_progress *progress)
{
    static struct label name = LABEL_LASTING(NCCL_POSTED);

    enter(progress, &name, clock_now_ns());
}

void nccl_progress_await_gpu(struct nccl_progress *progress)
{
    if (progress->started_ns || progress->flags & PROXY_AWAITS_GPU)
        return;
    progress->flags |= PROXY_AWAITS_GPU;
    post(progress);
}

struct nccl_progress *nccl_progress_hold(int64_t operation, bool is_message, bool sends)
{
    struct nccl_progress *progress = nccl_proxy_find_or_add(NCCL_PROGRESS, (uint64_t)operation);

    if (!progress)
        return NULL;
    if (!progress->holders++) {
        progress->operation = operation;
        progress->is_message = is_message;
        if (!is_message)
            progress->shape = nccl_enqueue_shape(operation);
        /* Not for a collective: its sends usually follow, and tell more. */
        else if (!sends)
            post(progress);
    }
    progress->flags |= sends ? PROXY_SENDS : PROXY_RECEIVES;
    if (sends)
        nccl_progress_await_gpu(progress);
    return progress;
}

bool nccl_progress_needs_receives(const struct nccl_progress *progress)
{
    return !progress->started_ns && !(progress->flags & PROXY_SENDS);
}

void nccl_progress_start(struct nccl_progress *progress)
{
    static struct label name = LABEL_LASTING(NCCL_MOVING);

    if (progress->started_ns)
        return;
    progress->started_ns = clock_now_ns();
    enter(progress, &name, progress->started_ns);
}

void nccl_progress_release(struct nccl_progress *progress)
{
    struct fields fields;

    if (--progress->holders)
        return;
    /* Some transports report no steps. */
    nccl_progress_start(progress);
    int64_t now_ns = clock_now_ns();

    fields_start(&fields, FIELD_TAG, progress->flags);
    fields_set(&fields, FIELD_CALL_NS, now_ns - progress->started_ns);
    recorder_end(progress->id, now_ns, &fields);
    nccl_proxy_remove(NCCL_PROGRESS, (uint64_t)progress->operation, progress);
}
