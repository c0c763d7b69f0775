/* Tracks the kernels that a forced flush of CUPTI found still running. The flush consumes such a
 * kernel's record, so its end is never reported. It is known to have ended only if its stream later
 * runs other work, or a wait for that stream or its context returns. */
#include "analysis/hang/model.h"
#include "base/model/nccl_events.h"

static uint64_t process_key(const struct trace *trace, const struct event *event)
{
    return hash_pair(trace_rank_of(trace, event),
                     (uint64_t)fields_get(&event->fields, FIELD_PROCESS, 0));
}

/* Identifies the event's stream, or with `whole_context` all streams of its context together. */
static uint64_t stream_key(const struct trace *trace, const struct event *event, bool whole_context)
{
    uint64_t context = (uint64_t)fields_get(&event->fields, FIELD_CONTEXT, 0);
    int64_t stream = whole_context ? NONE : fields_get(&event->fields, FIELD_STREAM, 0);

    return hash_pair(process_key(trace, event), hash_pair(context, (uint64_t)stream));
}

/* Records that all of a stream's earlier work had ended by at_ns. */
static void note_free(struct hang_model *model, uint64_t stream, int64_t at_ns)
{
    uint64_t *free_ns = hang_map_number(model, &model->streams, stream);

    *free_ns = MAX(*free_ns, (uint64_t)at_ns);
}

/* Records the latest flush that found a kernel running, by its process and launch. */
static void take_mark(struct hang_model *model, const struct event *mark)
{
    const struct trace *trace = model->trace;
    int64_t launch = launch_of_correlation(fields_get(&mark->fields, FIELD_CORRELATION, 0));
    uint64_t key = hash_pair(process_key(trace, mark), (uint64_t)launch);
    struct flushed_kernel *kernel = hang_map_object(model, &model->flushed, key, sizeof(*kernel));

    if (kernel && mark->start_ns >= kernel->at_ns)
        *kernel = (struct flushed_kernel){mark->start_ns, .rank = (int)trace_rank_of(trace, mark),
                                          .stream = stream_key(trace, mark, false),
                                          .context = stream_key(trace, mark, true)};
}

void flushes_take(struct hang_model *model, const struct event *event)
{
    const struct trace *trace = model->trace;

    if (event_is_on_gpu(event)) {
        note_free(model, stream_key(trace, event, false), event->start_ns);
        return;
    }
    if (event->category != CATEGORY_TRACER && event->category != CATEGORY_CUDA_SYNC)
        return;
    const char *name = trace_name(trace, event->name);

    if (!strcmp(name, UNFINISHED_GPU_WORK))
        take_mark(model, event);
    else if (!strcmp(name, "Stream Sync"))
        note_free(model, stream_key(trace, event, false), event->end_ns);
    else if (!strcmp(name, "Context Sync"))
        note_free(model, stream_key(trace, event, true), event->end_ns);
}

static bool was_free_after(const struct hang_model *model, uint64_t stream, int64_t after_ns)
{
    const struct map_slot *slot = map_find(&model->streams, stream);
    return slot && (int64_t)slot->number > after_ns;
}

void flushes_finish(struct hang_model *model)
{
    MAP_EACH (slot, &model->flushed) {
        struct flushed_kernel *kernel = slot->pointer;

        kernel->has_ended = was_free_after(model, kernel->stream, kernel->at_ns) ||
                            was_free_after(model, kernel->context, kernel->at_ns);
        model->ranks[kernel->rank].has_flushed_work |= !kernel->has_ended;
    }
}

struct flushed_kernel flushes_find(const struct hang_model *model, const struct event *enqueued)
{
    int64_t launch = launch_of_operation(fields_get(&enqueued->fields, FIELD_OPERATION, 0));
    const struct flushed_kernel *kernel = map_pointer(
        &model->flushed, hash_pair(process_key(model->trace, enqueued), (uint64_t)launch));

    return kernel ? *kernel : (struct flushed_kernel){0};
}
