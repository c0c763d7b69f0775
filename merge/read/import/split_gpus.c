#include "merge/read/import/split_gpus.h"

#include "base/hash.h"
#include "merge/step.h"

#define SORTER_PERCENT 10

/* A GPU with under a tenth of the busiest one's kernels, by number and by time, was only touched in
 * passing, as when a tensor is made on the default device. */
#define MINOR_DIVISOR 10

/* Bounds the copies of each range. */
#define MAX_GPUS 1024

struct gpu_split {
    struct import *import;
    struct map by_gpu;     /* the process that gets a GPU's events, by gpu_key() */
    struct map first_use;  /* by a split process: its first in import->gpu_uses, plus one */
    struct sorter *sorter; /* by process and correlation: a launch's GPU work, and then its calls */
};

static uint64_t gpu_key(size_t process, int64_t device)
{
    return hash_pair(process, (uint64_t)device);
}

void split_gpus_take(struct import *import, const struct event *kernel)
{
    struct gpu_use use = {.process = import->threads.items[kernel->track].process,
                          .device = fields_get(&kernel->fields, FIELD_DEVICE, 0)};
    struct map_slot *slot = map_insert(&import->use_by_gpu, gpu_key(use.process, use.device));

    if (slot && !slot->number && ARRAY_PUSH(import->gpu_uses, use))
        slot->number = import->gpu_uses.count;
    import->trace->failed |= !slot || !slot->number;
    if (!slot || !slot->number)
        return;
    import->gpu_uses.items[slot->number - 1].kernels++;
    import->gpu_uses.items[slot->number - 1].busy_ns += (double)(kernel->end_ns - kernel->start_ns);
}

static int compare_uses(const void *left, const void *right)
{
    const struct gpu_use *a = left, *b = right;

    return a->process != b->process ? COMPARE(a->process, b->process)
                                    : COMPARE(a->device, b->device);
}

/* Moves the GPUs that do a real share of one process's work to the front, and counts them. */
static size_t keep_major(struct gpu_use *uses, size_t count)
{
    struct gpu_use most = {0};
    size_t kept = 0;

    for (size_t i = 0; i < count; i++) {
        most.kernels = MAX(most.kernels, uses[i].kernels);
        most.busy_ns = MAX(most.busy_ns, uses[i].busy_ns);
    }
    for (size_t i = 0; i < count; i++) {
        if (uses[i].kernels * MINOR_DIVISOR >= most.kernels ||
            uses[i].busy_ns * MINOR_DIVISOR > most.busy_ns)
            uses[kept++] = uses[i];
    }
    return kept;
}

/* Gives each of one process's GPUs its own process. The first keeps the original. */
static void add_processes(struct gpu_split *split, const struct gpu_use *uses, size_t count)
{
    struct import *import = split->import;
    struct import_process whole = import->processes.items[uses->process];

    for (size_t i = 0; i < count; i++) {
        struct import_process part = whole;

        part.same_as = i ? import->processes.count : uses->process;
        part.rank = whole.rank < 0 ? -1 : (int64_t)i;
        part.label =
            import_namef(import, "GPU %lld%s%s", (long long)uses[i].device,
                         whole.label ? " of " : "", trace_name(import->trace, whole.label));
        if (i)
            import->trace->failed |= !ARRAY_PUSH(import->processes, part);
        else
            import->processes.items[uses->process] = part;
        import_map_set(import, &split->by_gpu, gpu_key(uses->process, uses[i].device),
                       part.same_as);
    }
    import_map_set(import, &split->first_use, uses->process,
                   (size_t)(uses - import->gpu_uses.items) + 1);
    import->source->process_count = import->processes.count - import->source->first_process;
    import->source->one_clock = import->source->has_split_gpus = true;
    if (whole.rank >= 0)
        import->source->world_size = (int64_t)count;
}

static void choose_processes(struct gpu_split *split)
{
    struct import *import = split->import;
    struct gpu_use *uses = import->gpu_uses.items;
    bool is_whole_job = import->source->world_size == 1;

    ARRAY_SORT(import->gpu_uses, compare_uses);
    for (size_t first = 0, end = 0; first < import->gpu_uses.count; first = end) {
        const struct import_process *process = &import->processes.items[uses[first].process];

        while (end < import->gpu_uses.count && uses[end].process == uses[first].process)
            end++;
        if (process->same_as != uses[first].process ||
            (!is_whole_job && (process->rank >= 0 || import->source->world_size)))
            continue;
        size_t count = keep_major(uses + first, end - first);

        /* No process has index 0, so this ends the list of its GPUs. */
        if (first + count < end)
            uses[first + count].process = 0;
        if (count > 1 && count <= MAX_GPUS)
            add_processes(split, uses + first, count);
    }
}

/* Returns the counterpart of a thread in another process. */
static uint32_t thread_in(struct import *import, uint32_t thread, size_t process)
{
    struct import_thread original = import->threads.items[thread];
    uint32_t twin = import_thread(import, process, original.pid, original.tid);

    original.process = process;
    if (twin)
        import->threads.items[twin] = original;
    return twin;
}

/* Moves the staged event at `at` from its thread to another process. */
static void move_event(struct import *import, int64_t at, uint32_t thread, size_t process)
{
    uint32_t twin = thread_in(import, thread, process);

    spill_buffer_replace(import->staged, at + (int64_t)offsetof(struct event, track), &twin,
                         sizeof(twin));
}

static void copy_range(const struct gpu_split *split, size_t whole, struct event *range)
{
    struct import *import = split->import;
    uint32_t thread = range->track;

    for (size_t i = map_get(&split->first_use, whole);
         i < import->gpu_uses.count && import->gpu_uses.items[i].process == whole; i++) {
        size_t part = map_get(&split->by_gpu, gpu_key(whole, import->gpu_uses.items[i].device));

        range->track = thread_in(import, thread, part);
        spill_buffer_add_event(import->staged, range);
    }
}

static int take_event(const struct gpu_split *split, struct event *event, int64_t at,
                      struct error *err)
{
    struct import *import = split->import;
    size_t whole = (size_t)(import_process_at(import, event->track) - import->processes.items);
    uint64_t correlation = (uint64_t)fields_get(&event->fields, FIELD_CORRELATION, 0);
    enum track_kind kind = trace_track_kind(event);

    if (!map_find(&split->first_use, whole))
        return 0;
    if (event_is_cuda_call(event) && correlation)
        return sorter_add(split->sorter, (struct sort_key){{whole, correlation, (uint64_t)at + 1}},
                          &event->track, sizeof(event->track), err);
    if (event->category == CATEGORY_USER_ANNOTATION || step_of(import->trace, event) != STEP_NONE)
        copy_range(split, whole, event);
    if (kind < TRACK_GPU || !fields_has(&event->fields, FIELD_DEVICE))
        return 0;
    size_t part = map_get(&split->by_gpu, gpu_key(whole, event->fields.value[FIELD_DEVICE]));

    if (!part || part == whole)
        return 0;
    move_event(import, at, event->track, part);
    return sorter_add(split->sorter, (struct sort_key){{whole, correlation, 0}}, &part,
                      sizeof(part), err);
}

static int move_calls(const struct gpu_split *split, struct error *err)
{
    struct sort_key launch = {{0}};
    struct sorted_record record;
    size_t part = 0;
    int rc = sorter_rewind(split->sorter, err);

    while (rc >= 0 && (rc = sorter_next(split->sorter, &record, err)) > 0) {
        const uint64_t *key = record.key.part;

        if (!key[2]) {
            launch = record.key;
            part = *(const size_t *)record.data;
        } else if (key[0] == launch.part[0] && key[1] == launch.part[1]) {
            move_event(split->import, (int64_t)key[2] - 1, *(const uint32_t *)record.data, part);
        }
    }
    return rc;
}

static int move_events(struct gpu_split *split, struct error *err)
{
    struct import *import = split->import;
    struct import_source *source = import->source;
    struct event event;
    int rc = 0;

    split->sorter = sorter_create(import->budget, SORTER_PERCENT);
    if (!split->sorter)
        return error_no_memory(err);
    for (int64_t at = source->events_at, next = at;
         rc == 0 && at < source->events_end &&
         spill_buffer_next_event(import->staged, &next, &event);
         at = next)
        rc = take_event(split, &event, at, err);
    source->events_end = spill_buffer_size(import->staged);
    for (struct comm_op *each = import->ops.items; each != ARRAY_END(import->ops); each++) {
        size_t part = map_get(&split->by_gpu, gpu_key(each->process, each->device));

        if (part && each->library == LIBRARY_NCCL)
            each->process = (uint32_t)part;
    }
    return rc < 0 ? rc : move_calls(split, err);
}

int split_gpus(struct import *import, struct error *err)
{
    struct gpu_split split = {.import = import};
    int rc = 0;

    if (!import->source->keeps_gpus_together)
        choose_processes(&split);
    if (split.first_use.count && !import->trace->failed)
        rc = move_events(&split, err);
    sorter_destroy(split.sorter);
    map_free(&split.by_gpu);
    map_free(&split.first_use);
    return rc;
}
