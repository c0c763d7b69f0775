#include "merge/read/import/comm_ops.h"

#include "base/hash.h"
#include "merge/read/import/import.h"
#include "merge/step.h"

/* How many ranges before a launch are checked for containing it. They nest only a few deep. */
#define HINTS_SEARCHED 16

struct comm_op comm_op_of_kernel(const struct event *kernel, int64_t event_at)
{
    struct comm_op operation = {
        .attrs = COMM_ATTRS_NONE,
        .start_ns = kernel->start_ns,
        .end_ns = kernel->end_ns,
        .launch_ns = UNKNOWN,
        .step = -1,
        .event_at = event_at,
        .number = -1,
        .launch = (uint64_t)fields_get(&kernel->fields, FIELD_CORRELATION, 0),
        .thread = kernel->track,
        .device = (int32_t)fields_get(&kernel->fields, FIELD_DEVICE, 0),
        .library = LIBRARY_NCCL,
    };

    operation.attrs.handle = trace_gpu_place(kernel);
    return operation;
}

bool comm_ops_take(struct import *import, const struct event *event, const struct comm_attrs *attrs,
                   int64_t event_at)
{
    struct trace *trace = import->trace;
    bool is_kernel = event->category == CATEGORY_KERNEL;

    if (is_kernel && trace_is_nccl_kernel(trace, event->name)) {
        struct comm_op operation = comm_op_of_kernel(event, event_at);

        if (attrs)
            operation.attrs = *attrs;
        operation.attrs.handle = trace_gpu_place(event);
        return ARRAY_PUSH(import->ops, operation);
    }
    if (!is_kernel && attrs && attrs->is_own) {
        struct comm_op operation = {
            .attrs = *attrs,
            .start_ns = event->start_ns,
            .end_ns = event->end_ns,
            .launch_ns = event->start_ns,
            .event_at = event_at,
            .number = -1,
            .thread = event->track,
            .library = match_library(trace, event),
        };

        return ARRAY_PUSH(import->ops, operation);
    }
    int64_t step = step_of(trace, event);

    if (is_kernel || (step < 0 && !attrs))
        return true;
    struct comm_hint hint = {attrs ? *attrs : COMM_ATTRS_NONE,
                             event->start_ns,
                             event->end_ns,
                             step,
                             event->track,
                             false};

    return step >= 0 ? ARRAY_PUSH(import->steps, hint) : ARRAY_PUSH(import->hints, hint);
}

static uint32_t process_of(const struct import *import, uint32_t thread)
{
    return (uint32_t)(import_process_at(import, thread) - import->processes.items);
}

/* Finds the CUDA call that launched each kernel. The file may list a call before its kernel, so
 * this takes a second pass over the staged events. */
static void find_launches(struct import *import)
{
    struct map wanted = {0}; /* by launch: the index of its first operation, plus one */
    struct event event;

    for (size_t i = import->ops.count; i-- > 0;) {
        struct comm_op *operation = &import->ops.items[i];

        if (!operation->launch)
            continue;
        operation->launch = hash_pair(operation->process, operation->launch);
        import_map_set(import, &wanted, operation->launch, i + 1);
    }
    for (int64_t at = import->source->events_at;
         wanted.count && at < import->source->events_end &&
         spill_buffer_next_event(import->staged, &at, &event);) {
        if (!event_is_cuda_call(&event) || !fields_has(&event.fields, FIELD_CORRELATION))
            continue;
        const struct map_slot *slot =
            map_find(&wanted, hash_pair(process_of(import, event.track),
                                        (uint64_t)event.fields.value[FIELD_CORRELATION]));

        if (slot) {
            import->ops.items[slot->number - 1].launch_ns = event.start_ns;
            import->ops.items[slot->number - 1].thread = event.track;
        }
    }
    for (size_t i = 0; i < import->ops.count && !import->trace->failed; i++) {
        struct comm_op *operation = &import->ops.items[i];

        if (!operation->launch)
            continue;
        const struct comm_op *first =
            &import->ops.items[map_find(&wanted, operation->launch)->number - 1];

        operation->launch_ns = first->launch_ns;
        operation->thread = first->thread;
    }
    map_free(&wanted);
}

static int compare_hints(const void *left, const void *right)
{
    const struct comm_hint *a = left, *b = right;

    if (a->thread != b->thread)
        return COMPARE(a->thread, b->thread);
    return a->start_ns != b->start_ns ? COMPARE(a->start_ns, b->start_ns)
                                      : COMPARE(b->end_ns, a->end_ns);
}

/* Counts the sorted ranges that belong to an earlier thread, or to this one and begin by
 * time_ns. */
static size_t count_before(const struct comm_hint *hints, size_t count, uint32_t thread,
                           int64_t time_ns)
{
    struct comm_hint wanted = {.start_ns = time_ns, .end_ns = INT64_MIN, .thread = thread};
    return array_count_up_to(hints, count, sizeof(*hints), &wanted, compare_hints);
}

/* Fills in from `more` whatever is still unknown. */
static void fill_gaps(struct comm_attrs *attrs, const struct comm_attrs *more)
{
    attrs->is_batch |= more->is_batch;
    if (!attrs->op)
        attrs->op = more->op;
    if (attrs->bytes < 0 || (attrs->bytes_are_part && more->bytes >= 0 && !more->bytes_are_part)) {
        attrs->bytes = more->bytes;
        attrs->bytes_are_part = more->bytes_are_part;
    }
    if (!attrs->group)
        attrs->group = more->group;
    if (!attrs->group_name)
        attrs->group_name = more->group_name;
    if (attrs->moved_bytes < 0)
        attrs->moved_bytes = more->moved_bytes;
    if (!attrs->group_size)
        attrs->group_size = more->group_size;
    if (attrs->seq < 0)
        attrs->seq = more->seq;
    if (attrs->op != more->op)
        return;
    if (attrs->self < 0)
        attrs->self = more->self;
    if (attrs->peer < 0)
        attrs->peer = more->peer;
    if (attrs->named_peer < 0) {
        attrs->named_peer = more->named_peer;
        attrs->names_stranger = more->names_stranger;
    }
}

static void apply_hints(const struct import *import, struct comm_op *operation)
{
    struct comm_hint *hints = import->hints.items;
    size_t end = count_before(hints, import->hints.count, operation->thread, operation->launch_ns);

    for (size_t i = end;
         i-- > 0 && end - i <= HINTS_SEARCHED && hints[i].thread == operation->thread;) {
        if (hints[i].end_ns <= operation->launch_ns)
            continue;
        fill_gaps(&operation->attrs, &hints[i].attrs);
        hints[i].has_kernel = true;
    }
}

static int64_t step_at(const struct import *import, const struct comm_op *operation)
{
    const struct comm_hint *steps = import->steps.items;
    size_t end = count_before(steps, import->steps.count, operation->process, operation->launch_ns);

    return end && steps[end - 1].thread == operation->process &&
                   steps[end - 1].end_ns >= operation->launch_ns
               ? steps[end - 1].step
               : -1;
}

static void name_by_kernel(struct import *import, struct comm_op *operation)
{
    int64_t at = operation->event_at;
    struct event kernel;

    if (spill_buffer_next_event(import->staged, &at, &kernel))
        comm_attrs_from_name(&operation->attrs, import->trace, kernel.name);
}

static void complete(struct import *import, struct comm_op *operation)
{
    struct comm_attrs *attrs = &operation->attrs;

    if (operation->library == LIBRARY_NCCL && operation->launch_ns != UNKNOWN)
        apply_hints(import, operation);
    if (!attrs->op)
        name_by_kernel(import, operation);
    operation->step = operation->launch_ns == UNKNOWN ? -1 : step_at(import, operation);
    operation->start_ns += import->source->base_ns;
    operation->end_ns += import->source->base_ns;
    if (attrs->group)
        attrs->handle = 0;
    if (op_family(attrs->op) == FAMILY_COLLECTIVE)
        attrs->self = attrs->peer = -1;
}

static int compare_launches(const void *left, const void *right)
{
    const struct comm_op *a = left, *b = right;

    return a->launch_ns != b->launch_ns ? COMPARE(a->launch_ns, b->launch_ns)
                                        : COMPARE(a->event_at, b->event_at);
}

static bool is_message(const struct comm_attrs *attrs)
{
    return op_family(attrs->op) == FAMILY_MESSAGE;
}

/* Returns the peer as the trace gives it, or -1. Only some of the messages to one peer may have a
 * range, but all or none have the argument. */
static int32_t peer_key(const struct comm_attrs *attrs)
{
    return attrs->named_peer >= 0 ? attrs->named_peer : attrs->peer;
}

/* Whether the operation is a kernel of NCCL that may carry a batch of messages. Without arguments,
 * that looks like an all-to-all. */
static bool may_be_batch(const struct comm_op *operation)
{
    const struct comm_attrs *attrs = &operation->attrs;

    if (operation->library != LIBRARY_NCCL || operation->launch_ns == UNKNOWN || attrs->series)
        return false;
    if (is_message(attrs))
        return attrs->is_batch && peer_key(attrs) < 0;
    return (attrs->op == OP_ALLTOALL || attrs->op == OP_COLLECTIVE) && attrs->bytes < 0;
}

/* Finds the calls of a batch: the sends and receives on the launching thread that have launched
 * nothing, since the last call that did. Returns the first, and sets *end. */
static size_t find_batch(const struct import *import, const struct comm_op *kernel, size_t *end)
{
    const struct comm_hint *hints = import->hints.items;
    size_t first = count_before(hints, import->hints.count, kernel->thread, kernel->launch_ns);

    while (first && hints[first - 1].thread == kernel->thread &&
           hints[first - 1].end_ns > kernel->launch_ns)
        first--;
    *end = first;
    while (first && hints[first - 1].thread == kernel->thread && !hints[first - 1].has_kernel &&
           is_message(&hints[first - 1].attrs))
        first--;
    return first;
}

/* Replaces the kernel of a batch_isend_irecv by an operation for each of its messages. Kernels must
 * come in the order of their launches. Returns false when out of memory. */
static bool unpack_batch(struct import *import, size_t index)
{
    struct comm_op kernel = import->ops.items[index];
    size_t end = 0, first = may_be_batch(&kernel) ? find_batch(import, &kernel, &end) : 0;

    /* NCCL's own ranges around the sends of an all-to-all, for example, name no peers. */
    if (first == end || peer_key(&import->hints.items[first].attrs) < 0)
        return true;
    for (size_t at = first; at < end;) {
        struct comm_hint *call = &import->hints.items[at];
        struct comm_op message = kernel;

        message.attrs = call->attrs;
        message.launch_ns = call->start_ns;
        call->has_kernel = true;
        /* A range such as "nccl:send 0->1" inside the call is the same message. */
        for (at++; at < end && import->hints.items[at].start_ns < call->end_ns; at++) {
            fill_gaps(&message.attrs, &import->hints.items[at].attrs);
            import->hints.items[at].has_kernel = true;
        }
        if (call == &import->hints.items[first])
            import->ops.items[index] = message;
        else if (!ARRAY_PUSH(import->ops, message))
            return false;
    }
    return true;
}

/* Returns 0 if the two operations belong in one list. */
static int compare_lists(const struct comm_op *a, const struct comm_op *b)
{
    const uint64_t parts[][2] = {
        {a->process, b->process},
        {(uint64_t)a->device, (uint64_t)b->device},
        {a->library, b->library},
        {a->attrs.group, b->attrs.group},
        {a->attrs.handle, b->attrs.handle},
        {a->attrs.series, b->attrs.series},
        {op_family(a->attrs.op), op_family(b->attrs.op)},
        {is_message(&a->attrs) * a->attrs.op, is_message(&a->attrs) * b->attrs.op},
        {(uint64_t)peer_key(&a->attrs), (uint64_t)peer_key(&b->attrs)},
        {(uint64_t)a->attrs.tag, (uint64_t)b->attrs.tag},
    };

    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        if (parts[i][0] != parts[i][1])
            return COMPARE(parts[i][0], parts[i][1]);
    }
    return 0;
}

static int compare_operations(const void *left, const void *right)
{
    const struct comm_op *a = left, *b = right;
    int order = compare_lists(a, b);

    if (order)
        return order;
    if (a->start_ns != b->start_ns)
        return COMPARE(a->start_ns, b->start_ns);
    /* The messages of one batch are in the order of their calls. */
    return a->event_at != b->event_at ? COMPARE(a->event_at, b->event_at)
                                      : COMPARE(a->launch_ns, b->launch_ns);
}

bool comm_ops_stage(struct import *import)
{
    struct import_source *source = import->source;
    const struct comm_op *all = import->ops.items;

    ARRAY_SORT(import->ops, compare_operations);
    source->operation_count = import->ops.count;
    source->operations_at =
        spill_buffer_add(import->staged, all, source->operation_count * sizeof(*all));
    for (size_t i = 0; i < source->operation_count; i++) {
        struct comm_list op_list = {all[i], source->operations_at + (int64_t)(i * sizeof(*all)), 0};

        if ((!i || compare_lists(&all[i - 1], &all[i])) && !ARRAY_PUSH(import->op_lists, op_list))
            return false;
        import->op_lists.items[import->op_lists.count - 1].count++;
    }
    return true;
}

/* Sorts the steps by process instead of by thread, since a step includes what any thread of its
 * process launches meanwhile. */
static void order_steps(struct import *import)
{
    struct import_source *source = import->source;

    source->first_step = source->last_step = -1;
    for (size_t i = 0; i < import->steps.count; i++) {
        struct comm_hint *step = &import->steps.items[i];

        step->thread = process_of(import, step->thread);
        source->first_step = i ? MIN(source->first_step, step->step) : step->step;
        source->last_step = MAX(source->last_step, step->step);
    }
    ARRAY_SORT(import->steps, compare_hints);
}

bool comm_ops_complete(struct import *import)
{
    size_t kept = 0;

    order_steps(import);
    ARRAY_SORT(import->hints, compare_hints);
    for (size_t i = 0; i < import->ops.count; i++) {
        struct comm_op operation = import->ops.items[i];

        operation.process = process_of(import, operation.thread);
        if (import_keeps(import->source, operation.start_ns))
            import->ops.items[kept++] = operation;
    }
    import->ops.count = kept;
    find_launches(import);
    for (size_t i = 0; i < kept; i++)
        complete(import, &import->ops.items[i]);
    ARRAY_SORT(import->ops, compare_launches);
    for (size_t i = 0; i < kept; i++) {
        if (!unpack_batch(import, i))
            return false;
    }
    return true;
}

void comm_ops_rebase(struct import *import, struct import_source *source, int64_t base_ns)
{
    int64_t shift_ns = base_ns - source->base_ns;
    struct comm_op operation;

    source->base_ns = base_ns;
    for (size_t i = 0; i < source->operation_count; i++) {
        int64_t at = source->operations_at + (int64_t)(i * sizeof(operation));
        const void *staged = spill_buffer_get(import->staged, at, sizeof(operation));

        if (!staged)
            return;
        memcpy(&operation, staged, sizeof(operation));
        operation.start_ns += shift_ns;
        operation.end_ns += shift_ns;
        spill_buffer_replace(import->staged, at, &operation, sizeof(operation));
    }
    for (size_t i = 0; i < import->op_lists.count; i++) {
        struct comm_op *first = &import->op_lists.items[i].first;

        if (&import->sources.items[import->processes.items[first->process].source] == source) {
            first->start_ns += shift_ns;
            first->end_ns += shift_ns;
        }
    }
}
