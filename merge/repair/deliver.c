/* Replays the staged events of imported traces, now with their ranks, tracks, partners and aligned
 * times. */
#include <stdlib.h>

#include "base/cli/progress.h"
#include "base/clock.h"
#include "merge/repair/offset_fit.h"
#include "merge/repair/pairing.h"
#include "merge/repair/repair.h"

/* How far an imported trace's clock may differ from the store's. A profiler that takes CUPTI over
 * from the probe needs far longer than this to start, so none of its events is mistaken for one
 * that the store has. */
#define LIVE_SLACK_NS NS_PER_MS

#define PROGRESS_BYTES (256 << 10)

struct import_replay {
    struct import *import;
    const struct live *live;
};

/* The index into a live_rank's spans for this kind of event, or -1. */
static int span_of(const struct event *event)
{
    if (event_is_on_gpu(event))
        return 0;
    return event_is_cuda_call(event) || event->category == CATEGORY_CUDA_SYNC ? 1 : -1;
}

void repair_watch_live(struct live *live, const struct trace *trace, struct event *event)
{
    event->start_ns += live->shift_ns;
    event->end_ns += live->shift_ns;
    if (event->category == CATEGORY_SAMPLE)
        return;
    struct live_rank *rank = &live->ranks.items[trace_rank_of(trace, event)];
    int span = span_of(event);

    rank->has_nccl |= event->category == CATEGORY_NCCL && event_communicates(event);
    if (span >= 0) {
        rank->first_ns[span] = MIN(rank->first_ns[span], event->start_ns);
        rank->last_ns[span] = MAX(rank->last_ns[span], event->end_ns);
    }
}

static bool store_has_it(const struct live_rank *rank, const struct event *event)
{
    int span = span_of(event);

    return span >= 0 && event->start_ns + LIVE_SLACK_NS >= rank->first_ns[span] &&
           event->start_ns - LIVE_SLACK_NS <= rank->last_ns[span];
}

void repair_describe_operation(const struct comm_op *operation, struct event *event)
{
    const struct comm_attrs *attributes = &operation->attrs;
    struct fields *fields = &event->fields;
    bool is_part = attributes->bytes_are_part && attributes->op == OP_ALLGATHER;

    fields_set(fields, FIELD_OP, attributes->op);
    if (attributes->bytes >= 0 && (!is_part || attributes->group_size))
        fields_set(fields, FIELD_BYTES,
                   (int64_t)MIN((double)attributes->bytes * (is_part ? attributes->group_size : 1),
                                0x1p50));
    if (attributes->moved_bytes >= 0)
        fields_set(fields, FIELD_MOVED_BYTES, attributes->moved_bytes);
    if (attributes->group && attributes->group_name)
        fields_set(fields, FIELD_GROUP_NAME, attributes->group_name);
    if (attributes->group)
        fields_set(fields, FIELD_GROUP, (int64_t)attributes->group);
    if (attributes->group_size && op_family(attributes->op) == FAMILY_COLLECTIVE)
        fields_set(fields, FIELD_GROUP_SIZE, attributes->group_size);
    if (attributes->end_is_unseen)
        fields_set(fields, FIELD_SLACK_NS, SLACK_UNKNOWN);
    if (operation->number < 0)
        return;
    fields_set(fields, FIELD_SEQ, operation->number);
    if (op_family(attributes->op) == FAMILY_MESSAGE) {
        fields_set(fields, FIELD_SRC, operation->src);
        fields_set(fields, FIELD_DST, operation->dst);
        fields_set(fields, FIELD_TAG, attributes->tag);
    }
}

static bool has_no_thread(enum track_kind kind)
{
    return kind >= TRACK_GPU && kind != TRACK_COUNTERS;
}

/* Replaces the staged thread or stream in event->track by a track of the trace, and names that if
 * it is new. Returns false when out of memory. */
static bool find_track(struct import *import, const struct import_process *process,
                       struct event *event)
{
    struct trace *trace = import->trace;
    struct import_thread *thread = &import->threads.items[event->track];
    enum track_kind kind = event_is_flow(event) ? thread->slice_kind : trace_track_kind(event);
    bool by_device = has_no_thread(kind) && !event_is_flow(event);
    uint64_t key = by_device ? trace_gpu_place(event) : (uint64_t)thread->pid << 32 | thread->tid;

    if (has_no_thread(kind) && !by_device)
        key = thread->slice_key;
    if (!thread->track || thread->track_key != key ||
        trace->tracks.items[thread->track - 1].kind != kind) {
        thread->track = 1 + trace_track(trace, (uint32_t)process->rank, kind, key);
        thread->track_key = key;
    }
    if (!thread->track)
        return false;
    event->track = (uint32_t)(thread->track - 1);
    if (!trace->tracks.items[event->track].name && !event_is_flow(event)) {
        struct buffer name = {0};

        trace_add_track_name(&name, event,
                             thread->name ? trace_name(trace, thread->name) : "thread");
        trace->tracks.items[event->track].name = import_name(import, buffer_string(&name));
        buffer_free(&name);
    }
    return true;
}

/* Delivers one message of a batch as a slice beside its kernel, as in a live trace. */
static int deliver_message(struct import *import, const struct event *kernel,
                           const struct comm_op *message, const struct event_sink *sink,
                           struct error *err)
{
    struct event slice = *kernel;

    slice.category = CATEGORY_NCCL;
    slice.name = import_name(import, message->attrs.op == OP_SEND ? "Send" : "Recv");
    slice.fields.present &= FIELD_BIT(FIELD_DEVICE) | FIELD_BIT(FIELD_STREAM);
    fields_set(&slice.fields, FIELD_BATCHED, 1);
    repair_describe_operation(message, &slice);
    if (!find_track(import, import_process_at(import, slice.track), &slice))
        return error_no_memory(err);
    return sink->take(sink->context, &slice, err);
}

/* `operations` are the event's own. It has several only if it is the kernel of a batch. */
static int deliver_event(const struct import_replay *replay, const struct import_source *source,
                         struct event *event, struct rank_ops operations,
                         const struct event_sink *sink, struct error *err)
{
    struct import *import = replay->import;
    const struct trace *trace = import->trace;
    const struct import_process *process = import_process_at(import, event->track);
    const struct live_rank *live = replay->live ? &replay->live->ranks.items[process->rank] : NULL;
    int64_t start_ns =
        clock_line_apply(&process->line, source->base_ns + event->start_ns) - trace->base_unix_ns;
    int64_t end_ns =
        clock_line_apply(&process->line, source->base_ns + event->end_ns) - trace->base_unix_ns;

    event->start_ns = CLAMP(start_ns, 0, trace->duration_ns);
    event->end_ns = CLAMP(end_ns, event->start_ns, trace->duration_ns);
    if (live && store_has_it(live, event))
        return 0;
    if (operations.count && live && live->has_nccl && operations.items->library == LIBRARY_NCCL &&
        !operations.items->attrs.series)
        operations.count = 0;
    if (operations.count == 1)
        repair_describe_operation(operations.items, event);
    for (size_t i = 0; operations.count > 1 && i < operations.count; i++) {
        int rc = deliver_message(import, event, &operations.items[i], sink, err);

        if (rc < 0)
            return rc;
    }
    if (process->ordinal && fields_has(&event->fields, FIELD_CORRELATION))
        fields_set(&event->fields, FIELD_PROCESS, process->ordinal);
    if (!find_track(import, process, event))
        return error_no_memory(err);
    return sink->take(sink->context, event, err);
}

static int compare_events(const void *left, const void *right)
{
    return COMPARE(((const struct comm_op *)left)->event_at,
                   ((const struct comm_op *)right)->event_at);
}

int repair_load_operations(struct import *import, const struct import_source *source,
                           struct error *err)
{
    size_t size = source->operation_count * sizeof(struct comm_op);
    const void *staged = spill_buffer_get(import->staged, source->operations_at, size);

    import->ops.count = 0;
    if (!staged || !size)
        return spill_buffer_check(import->staged, err);
    if (!ARRAY_RESERVE(import->ops, source->operation_count) || !import->ops.items)
        return error_no_memory(err);
    memcpy(import->ops.items, staged, size);
    import->ops.count = source->operation_count;
    ARRAY_SORT(import->ops, compare_events);
    return 0;
}

static int deliver_source(struct import_replay *replay, const struct import_source *source,
                          const struct event_sink *sink, struct error *err)
{
    struct spill_buffer *staged = replay->import->staged;
    int rc = repair_load_operations(replay->import, source, err);
    struct event event;
    size_t next = 0;

    for (int64_t at = source->events_at, reported = at; rc == 0 && at < source->events_end;) {
        struct rank_ops operations = {0};

        for (; next < replay->import->ops.count && replay->import->ops.items[next].event_at == at;
             next++) {
            if (!operations.count++)
                operations.items = &replay->import->ops.items[next];
        }
        if (!spill_buffer_next_event(staged, &at, &event))
            return spill_buffer_check(staged, err);
        if (at - reported >= PROGRESS_BYTES) {
            progress_add_bytes(at - reported);
            reported = at;
        }
        if (import_keeps(source, event.start_ns))
            rc = deliver_event(replay, source, &event, operations, sink, err);
    }
    return rc;
}

int repair_deliver(struct import *import, const struct live *live, const struct event_sink *sink,
                   struct error *err)
{
    struct import_replay replay = {.import = import, .live = live};
    int64_t total_bytes = 0;
    int rc = 0;

    for (const struct import_source *each = import->sources.items;
         each < ARRAY_END(import->sources); each++)
        total_bytes += each->chosen ? each->events_end - each->events_at : 0;
    progress_begin_bytes(total_bytes);
    for (size_t i = 0; i < import->sources.count && rc == 0; i++) {
        if (import->sources.items[i].chosen)
            rc = deliver_source(&replay, &import->sources.items[i], sink, err);
    }
    return rc;
}
