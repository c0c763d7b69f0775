#include "merge/read/import/import.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "merge/read/import/split_gpus.h"

#define STAGED_PERCENT 15

/* A bucket spans 2^46 ns, which is 20 hours. Events at exactly 0 have one of their own. */
#define BUCKET_BITS 46
#define BUCKET_OF_ZERO INT64_MIN

/* Time 0 may be a missing timestamp. It is believed only if another event follows within this, as
 * in a trace whose times count from its start. */
#define ZERO_REACH_NS (3600 * NS_PER_S)

/* 13 days. A longer duration is damage. */
#define MAX_DURATION_NS (INT64_C(1) << 50)

int import_start(struct import *import, struct trace *trace, const struct sort_budget *budget,
                 struct error *err)
{
    *import = (struct import){.trace = trace, .budget = budget};
    args_start(&import->args, trace);
    import->staged = spill_buffer_create(budget, STAGED_PERCENT);
    /* Index 0 of both arrays is a dummy, which is returned when memory runs out. */
    return import->staged && ARRAY_PUSH(import->processes, (struct import_process){.rank = -1}) &&
                   ARRAY_PUSH(import->threads, (struct import_thread){0})
               ? 0
               : error_no_memory(err);
}

void import_free(struct import *import)
{
    for (size_t i = 0; i < import->sources.count; i++) {
        free(import->sources.items[i].path);
        free(import->sources.items[i].groups.items);
    }
    spill_buffer_destroy(import->staged);
    args_free(&import->args);
    free(import->sources.items);
    free(import->processes.items);
    free(import->threads.items);
    free(import->op_lists.items);
    map_free(&import->process_by_key);
    map_free(&import->thread_by_key);
    map_free(&import->bucket_by_number);
    free(import->buckets.items);
    free(import->ops.items);
    free(import->hints.items);
    free(import->steps.items);
    free(import->gpu_uses.items);
    map_free(&import->use_by_gpu);
    listed_groups_free(&import->groups);
    buffer_free(&import->description);
}

int import_begin(struct import *import, const struct input_file *file, struct error *err)
{
    struct import_source source = {.path = strdup(file->path),
                                   .format = file->format->name,
                                   .events_at = spill_buffer_size(import->staged),
                                   .first_process = import->processes.count};

    if (!source.path || !ARRAY_PUSH(import->sources, source)) {
        free(source.path);
        return error_no_memory(err);
    }
    import->source = &import->sources.items[import->sources.count - 1];
    import->first_thread = import->threads.count;
    import->buckets.count = import->recent_bucket = import->description.size =
        import->args.text.size = 0;
    map_clear(&import->process_by_key);
    map_clear(&import->thread_by_key);
    map_clear(&import->bucket_by_number);
    map_clear(&import->use_by_gpu);
    import->ops.count = import->hints.count = import->steps.count = import->gpu_uses.count = 0;
    import_process(import, 0);
    return 0;
}

size_t import_process(struct import *import, uint64_t key)
{
    struct map_slot *slot = map_insert(&import->process_by_key, key);
    struct import_process process = {.source = import->sources.count - 1,
                                     .rank = -1,
                                     .order = (int64_t)import->processes.count,
                                     .same_as = import->processes.count};

    if (slot && !slot->number && ARRAY_PUSH(import->processes, process))
        slot->number = process.same_as;
    import->trace->failed |= !slot || !slot->number;
    return slot ? slot->number : 0;
}

uint32_t import_thread(struct import *import, size_t process, uint32_t pid, uint32_t tid)
{
    struct map_slot *slot =
        map_insert(&import->thread_by_key, hash_pair(process, (uint64_t)pid << 32 | tid));

    if (slot && !slot->number &&
        ARRAY_PUSH(import->threads,
                   (struct import_thread){process, .pid = pid, .tid = tid, .name = tid}))
        slot->number = import->threads.count - 1;
    import->trace->failed |= !slot || !slot->number;
    return slot ? (uint32_t)slot->number : 0;
}

uint32_t import_namef(struct import *import, const char *format, ...)
{
    char *text;
    va_list args;

    va_start(args, format);
    int size = vasprintf(&text, format, args);
    va_end(args);
    import->trace->failed |= size < 0;
    if (size < 0)
        return 0;
    uint32_t name = import_name(import, text);

    free(text);
    return name;
}

uint32_t import_category(struct import *import, const char *name)
{
    int ours = category_find(name);

    /* Events of these two categories must have fields that only our probe records. */
    if (ours == CATEGORY_SAMPLE || ours == CATEGORY_GPU_MEMORY)
        return CATEGORY_COUNT + import_namef(import, "%s" ARGS_RENAMED, name);
    return trace_category(import->trace, name);
}

static struct time_bucket *find_bucket(struct import *import, int64_t start_ns, int64_t offset)
{
    int64_t number = start_ns ? start_ns >> BUCKET_BITS : BUCKET_OF_ZERO;

    if (!import->buckets.count || import->buckets.items[import->recent_bucket].number != number) {
        struct map_slot *slot = map_insert(&import->bucket_by_number, (uint64_t)number);

        if (slot && !slot->number &&
            ARRAY_PUSH(import->buckets,
                       (struct time_bucket){number, 0, offset, start_ns, start_ns, start_ns}))
            slot->number = import->buckets.count;
        import->trace->failed |= !slot || !slot->number;
        if (!slot || !slot->number)
            return NULL;
        import->recent_bucket = slot->number - 1;
    }
    return &import->buckets.items[import->recent_bucket];
}

void import_event(struct import *import, struct event *event, const struct comm_attrs *attrs,
                  int64_t offset)
{
    struct import_source *source = import->source;
    struct import_thread *thread = &import->threads.items[event->track];
    struct time_bucket *bucket = NULL;

    args_finish(&import->args, event);
    if (event->start_ns <= -EVENT_MAX_NS || event->start_ns >= EVENT_MAX_NS)
        damage_add(&source->damage, DAMAGE_NO_TIME, offset, 1);
    else
        bucket = find_bucket(import, event->start_ns, offset);
    if (!bucket)
        return;
    if (event->end_ns < event->start_ns || event->end_ns > event->start_ns + MAX_DURATION_NS) {
        /* An event whose start is missing is reported as that, and not for its duration too. */
        if (event->start_ns || event->end_ns < 0)
            damage_add(&source->damage, DAMAGE_DURATION, offset, 1);
        event->end_ns = event->start_ns;
    }
    bucket->count++;
    bucket->first_ns = MIN(bucket->first_ns, event->start_ns);
    bucket->last_start_ns = MAX(bucket->last_start_ns, event->start_ns);
    bucket->last_ns = MAX(bucket->last_ns, event->end_ns);
    source->event_count += !event_is_flow(event);
    source->digest +=
        (uint64_t)event->start_ns * (2 * (uint64_t)event->name + 1) ^ (uint64_t)event->end_ns;
    if (event->shape == SHAPE_SLICE && !thread->has_slice &&
        !fields_has(&event->fields, FIELD_ASYNC)) {
        thread->has_slice = true;
        thread->slice_kind = trace_track_kind(event);
        thread->slice_key = trace_gpu_place(event);
    }
    if (event->category == CATEGORY_KERNEL)
        split_gpus_take(import, event);
    if (event->shape == SHAPE_SLICE)
        import->trace->failed |=
            !comm_ops_take(import, event, attrs, spill_buffer_size(import->staged));
    spill_buffer_add_event(import->staged, event);
}

int64_t import_last_ns(const struct import *import)
{
    return import->buckets.count ? import->buckets.items[import->recent_bucket].last_ns : 0;
}

static uint32_t name_gpu(struct import *import, int64_t device)
{
    return import_namef(import, "GPU %lld", (long long)device);
}

void import_describe_copy(struct import *import, struct event *event, const char *name)
{
    static const char *const memories[] = {"pageable", "pinned", "managed"};
    bool up = strcasestr(name, "HtoD") || strstr(name, "H2D") || strstr(name, "HostToDevice");
    bool down = strcasestr(name, "DtoH") || strstr(name, "D2H") || strstr(name, "DeviceToHost");
    const char *memory = NULL;

    if (!up && !down)
        return;
    for (size_t i = 0; i < ARRAY_LEN(memories) && !memory; i++)
        memory = strcasestr(name, memories[i]) ? memories[i] : NULL;
    /* `name` may point into the trace's names, so it must not be used once a name has been
     * added. */
    if (memory)
        fields_set(&event->fields, FIELD_HOST_MEMORY, import_name(import, memory));
    fields_set(&event->fields, up ? FIELD_SRC_DEVICE : FIELD_DST_DEVICE,
               import_name(import, DEVICE_HOST));
    fields_set(&event->fields, up ? FIELD_DST_DEVICE : FIELD_SRC_DEVICE,
               name_gpu(import, fields_get(&event->fields, FIELD_DEVICE, 0)));
}

void import_describe_peer_copy(struct import *import, struct event *event, int64_t from, int64_t to)
{
    fields_set(&event->fields, FIELD_SRC_DEVICE, name_gpu(import, from));
    fields_set(&event->fields, FIELD_DST_DEVICE, name_gpu(import, to));
}

static int compare_buckets(const void *left, const void *right)
{
    return COMPARE(((const struct time_bucket *)left)->first_ns,
                   ((const struct time_bucket *)right)->first_ns);
}

static bool buckets_adjoin(const struct time_bucket *earlier, const struct time_bucket *later)
{
    bool has_zero = earlier->number == BUCKET_OF_ZERO || later->number == BUCKET_OF_ZERO;
    return later->first_ns - earlier->last_start_ns <=
           (has_zero ? ZERO_REACH_NS : INT64_C(1) << BUCKET_BITS);
}

/* Keeps the bucket with the most events, and those that adjoin it. The other events are damage. */
static void find_span(struct import *import)
{
    struct import_source *source = import->source;
    const struct time_bucket *buckets = import->buckets.items;
    size_t first = 0, last = 0;

    ARRAY_SORT(import->buckets, compare_buckets);
    for (size_t i = 0; i < import->buckets.count; i++) {
        if (buckets[i].count >= buckets[first].count ? buckets[i].number != BUCKET_OF_ZERO
                                                     : buckets[first].number == BUCKET_OF_ZERO)
            first = last = i;
    }
    while (first && buckets_adjoin(&buckets[first - 1], &buckets[first]))
        first--;
    while (last + 1 < import->buckets.count && buckets_adjoin(&buckets[last], &buckets[last + 1]))
        last++;
    source->first_ns = source->last_ns = source->kept_from_ns = buckets[first].first_ns;
    source->kept_until_ns = buckets[last].last_start_ns;
    for (size_t i = 0; i < import->buckets.count; i++) {
        if (i >= first && i <= last)
            source->last_ns = MAX(source->last_ns, buckets[i].last_ns);
        else
            damage_add(&source->damage, DAMAGE_FAR_TIME, buckets[i].offset, buckets[i].count);
    }
    if (llabs(source->base_ns + source->first_ns) >= EVENT_MAX_NS ||
        llabs(source->base_ns + source->last_ns) >= EVENT_MAX_NS)
        source->base_ns = 0;
}

/* Maps each process without events to one that has some, so that it does not become a rank. */
static void drop_idle_processes(struct import *import)
{
    struct import_source *source = import->source;
    struct import_process *processes = import->processes.items;
    struct map busy = {0};
    size_t some = source->first_process;

    for (size_t i = import->threads.count; i-- > import->first_thread;) {
        some = processes[import->threads.items[i].process].same_as;
        import->trace->failed |= !map_insert(&busy, some);
    }
    source->process_count = import->processes.count - source->first_process;
    for (size_t i = source->first_process; i < import->processes.count; i++) {
        if (!map_find(&busy, processes[i].same_as))
            processes[i].same_as = some;
    }
    map_free(&busy);
}

/* Stores the JSON object that the timeline's "sources" will have for this source. */
static void describe(struct import *import)
{
    struct buffer text = {0};

    buffer_add_string(&text, "{\"file\":");
    text_add_json(&text, path_last_part(import->source->path));
    buffer_printf(&text, ",\"format\":\"%s\",\"header\":{", import->source->format);
    if (import->description.size)
        buffer_add(&text, import->description.data + 1, import->description.size - 1);
    buffer_add_string(&text, "}}");
    import->trace->failed |= text.failed || import->description.failed;
    import->source->description =
        spill_buffer_add_sized(import->trace->texts, text.data, text.size);
    buffer_free(&text);
}

static int finish_source(struct import *import, struct error *err)
{
    struct import_source *source = import->source;
    const char *reason = damage_explain(&source->damage);

    if (!source->event_count || !import->buckets.count)
        return error_set(err, -ENODATA, "%s holds no events%s", source->path,
                         reason ? path_format(", since %s", reason).text
                                : "; check that the profiler was active for some steps");
    source->events_end = spill_buffer_size(import->staged);
    if (source->base_ns <= -EVENT_MAX_NS || source->base_ns >= EVENT_MAX_NS)
        source->base_ns = 0;
    find_span(import);
    drop_idle_processes(import);
    if (import->trace->texts)
        describe(import);
    import->trace->failed |= !comm_ops_complete(import);
    int rc = split_gpus(import, err);

    import->trace->failed |= !comm_ops_stage(import);
    if (rc == 0)
        rc = spill_buffer_check(import->staged, err);
    return rc < 0 ? rc : trace_check(import->trace, err);
}

int import_end(struct import *import, int rc, struct error *err)
{
    struct import_source *source = import->source;

    if (rc == 0)
        rc = finish_source(import, err);
    if (rc < 0) {
        import->processes.count = source->first_process;
        import->threads.count = import->first_thread;
        free(source->path);
        free(source->groups.items);
        import->sources.count--;
    }
    import->source = NULL;
    return rc;
}

uint64_t import_process_key(const struct import_process *process)
{
    return hash_pair(((uint64_t)process->host << 32 | process->label) ^ process->name_slot,
                     (uint64_t)process->pid ^ (uint64_t)process->duplicate_index << 40) |
           UINT64_C(1) << 63;
}

struct import_process *import_next_process(const struct import *import,
                                           const struct import_process *after)
{
    for (size_t i = (size_t)(after - import->processes.items) + 1; i < import->processes.count;
         i++) {
        struct import_process *process = &import->processes.items[i];

        if (process->same_as == i && import->sources.items[process->source].chosen)
            return process;
    }
    return NULL;
}
