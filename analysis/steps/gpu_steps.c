/* Makes each step last as long as the GPU work that it launched. The host may run many steps ahead
 * of the GPU, and its ranges then show only how long it takes to queue a step. */
#include "analysis/steps/model.h"
#include "base/clock.h"

/* Work that starts this long after its launch was queued behind other work. */
#define QUEUED_NS NS_PER_MS

static void add_work(struct step_work *work, struct trace *trace, const struct event *call,
                     const struct event *event)
{
    if (!work->end_ns || event->start_ns < work->start_ns) {
        work->start_ns = event->start_ns;
        work->was_queued = event->start_ns - call->end_ns > QUEUED_NS;
    }
    work->end_ns = MAX(work->end_ns, event->end_ns);
    if (event->category != CATEGORY_KERNEL || trace_is_nccl_kernel(trace, event->name))
        return;
    if (!work->compute_end_ns || event->start_ns < work->compute_start_ns)
        work->compute_start_ns = event->start_ns;
    work->kernels++;
    work->compute_end_ns = MAX(work->compute_end_ns, event->end_ns);
}

int gpu_steps_add_launch(struct step_model *model, const struct match *match, struct error *err)
{
    const struct match_member *end = match->members + match->count, *call = match->members;
    struct trace *trace = &model->report->trace;

    while (call < end && !event_is_cuda_call(&call->event))
        call++;
    if (call == end || match->count < 2)
        return 0;
    int rc = steps_read_ranges(model, err);
    uint32_t rank = trace_rank_of(trace, &call->event);
    size_t begun = rc < 0 ? 0 : steps_begun_by(model, rank, call->event.start_ns);

    if (!begun)
        return rc;
    struct rank_step *step =
        paged_array_change(model->rank_steps, model->ranks[rank].steps.first + begun - 1);

    for (const struct match_member *member = match->members;
         member < end && call->event.start_ns < step->end_ns; member++) {
        if (event_is_on_gpu(&member->event))
            add_work(&step->work, trace, &call->event, &member->event);
    }
    return 0;
}

/* Returns when a step's GPU work is over. Transfers that go on while the next step computes, such
 * as a prefetch, do not prolong it. Nor does a kernel that outlasts all those of the next step. */
static int64_t end_of_work(const struct step_work *work, const struct step_work *next)
{
    if (!next->compute_end_ns)
        return work->end_ns;
    int64_t end_ns = MIN(work->end_ns, next->compute_start_ns);

    return work->compute_end_ns < next->compute_end_ns ? MAX(end_ns, work->compute_end_ns) : end_ns;
}

void gpu_steps_extend(const struct step_model *model, const struct rank_model *rank)
{
    struct rank_step before = {.number = -2};

    for (size_t i = 0; i < rank->steps.count; i++) {
        struct step_work next = {0};

        if (i + 1 < rank->steps.count)
            next = model_rank_step(model, rank, i + 1).work;
        struct rank_step *step = paged_array_change(model->rank_steps, rank->steps.first + i);
        int64_t host_start_ns = step->start_ns, host_end_ns = step->end_ns;

        /* The GPU was still busy with earlier steps, which the trace does not have. */
        if (step->number != before.number + 1 && step->work.was_queued)
            step->start_ns = step->work.start_ns;
        step->start_ns = MAX(step->start_ns, before.end_ns);
        step->end_ns = MAX(step->end_ns, MAX(end_of_work(&step->work, &next), step->start_ns + 1));
        step->start_lag_ns = step->start_ns - host_start_ns;
        step->end_lag_ns = step->end_ns - host_end_ns;
        before = *step;
    }
}
