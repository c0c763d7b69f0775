/* A forced flush uses up the record of a kernel that has not ended, so its end is never told. Only
 * what its stream does afterwards shows that it has come. */
#include "analysis/hang/model.h"
#include "base/hash.h"
#include "base/model/nccl_events.h"

/* For a wait for all the streams of a context. */
#define EVERY_STREAM NONE

static uint64_t process_key(const struct trace *trace, const struct event *event)
{
    return hash_pair(trace_rank_of(trace, event),
                     (uint64_t)fields_get(&event->fields, FIELD_PROCESS, 0));
}

static uint64_t stream_key(const struct trace *trace, const struct event *event, int64_t stream)
{
    uint64_t context = (uint64_t)fields_get(&event->fields, FIELD_CONTEXT, 0);
    return hash_pair(process_key(trace, event), hash_pair(context, (uint64_t)stream));
}

static int64_t stream_of(const struct event *event)
{
    return fields_get(&event->fields, FIELD_STREAM, 0);
}

static void note_free(struct hang_model *model, uint64_t stream, int64_t at_ns)
{
    struct map_slot *slot = map_insert(&model->streams, stream);

    model->trace->failed |= !slot;
    if (slot)
        slot->number = MAX(slot->number, (uint64_t)at_ns);
}

static void take_mark(struct hang_model *model, const struct event *mark)
{
    const struct trace *trace = model->trace;
    int64_t launch = launch_of_correlation(fields_get(&mark->fields, FIELD_CORRELATION, 0));
    struct flushed_work *work = map_find_or_add(
        &model->flushed, hash_pair(process_key(trace, mark), (uint64_t)launch), sizeof(*work));

    model->trace->failed |= !work;
    if (work && mark->start_ns >= work->at_ns)
        *work = (struct flushed_work){mark->start_ns, (int)trace_rank_of(trace, mark),
                                      stream_key(trace, mark, stream_of(mark)),
                                      stream_key(trace, mark, EVERY_STREAM)};
}

void flushes_take(struct hang_model *model, const struct event *event)
{
    const struct trace *trace = model->trace;

    if (event_is_on_gpu(event)) {
        note_free(model, stream_key(trace, event, stream_of(event)), event->start_ns);
        return;
    }
    if (event->category != CATEGORY_TRACER && event->category != CATEGORY_CUDA_SYNC)
        return;
    const char *name = trace_name(trace, event->name);

    if (!strcmp(name, UNFINISHED_GPU_WORK))
        take_mark(model, event);
    else if (!strcmp(name, "Stream Sync"))
        note_free(model, stream_key(trace, event, stream_of(event)), event->end_ns);
    else if (!strcmp(name, "Context Sync"))
        note_free(model, stream_key(trace, event, EVERY_STREAM), event->end_ns);
}

static bool was_free_after(const struct hang_model *model, uint64_t stream, int64_t after_ns)
{
    const struct map_slot *slot = map_find(&model->streams, stream);
    return slot && (int64_t)slot->number > after_ns;
}

static bool has_ended(const struct hang_model *model, const struct flushed_work *work)
{
    return was_free_after(model, work->stream, work->at_ns) ||
           was_free_after(model, work->context, work->at_ns);
}

void flushes_settle(struct hang_model *model)
{
    MAP_EACH (slot, &model->flushed) {
        const struct flushed_work *work = slot->pointer;

        model->ranks[work->rank].has_flushed_work |= !has_ended(model, work);
    }
}

struct flush flushes_find(const struct hang_model *model, const struct event *enqueued)
{
    int64_t launch = launch_of_operation(fields_get(&enqueued->fields, FIELD_OPERATION, 0));
    const struct flushed_work *work = map_pointer(
        &model->flushed, hash_pair(process_key(model->trace, enqueued), (uint64_t)launch));

    if (!work)
        return (struct flush){0};
    return (struct flush){work->at_ns, has_ended(model, work)};
}
