#include "merge/trace.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/model/job_identity.h"

const char *const rank_end_names[] = {"unknown", "exit", "signal", "lost", "running"};
const char *const clock_method_names[] = {"reference", "pings", "transfers", "none"};

void trace_free(struct trace *trace)
{
    string_table_free(&trace->names);
    free(trace->ranks.items);
    free(trace->hosts.items);
    free(trace->tracks.items);
    free(trace->notes.items);
    free(trace->sources.items);
    buffer_free(&trace->reduced);
    buffer_free(&trace->whole_ranks);
    buffer_free(&trace->gpus);
    buffer_free(&trace->choices);
    map_free(&trace->host_by_name);
    map_free(&trace->track_by_key);
    comm_kernels_free(&trace->comm_kernels);
    *trace = (struct trace){0};
}

struct rank *trace_rank(struct trace *trace, int64_t rank)
{
    if (rank < 0 || rank >= JOB_MAX_RANKS)
        return NULL;
    while (trace->ranks.count <= (size_t)rank) {
        if (!ARRAY_PUSH(trace->ranks, (struct rank){.host = -1, .code = UNKNOWN})) {
            trace->failed = true;
            return NULL;
        }
    }
    return &trace->ranks.items[rank];
}

int trace_host(struct trace *trace, const char *name)
{
    struct host host = {.name = string_table_add_string(&trace->names, name)};
    struct map_slot *slot = map_insert(&trace->host_by_name, host.name);

    if (slot && !slot->number && ARRAY_PUSH(trace->hosts, host))
        slot->number = trace->hosts.count;
    trace->failed |= !slot || !slot->number;
    return slot ? (int)slot->number - 1 : -1;
}

int64_t trace_track(struct trace *trace, uint32_t rank, enum track_kind kind, uint64_t key)
{
    struct map_slot *slot =
        map_insert(&trace->track_by_key, hash_pair((uint64_t)kind << 32 | rank, key));

    if (slot && !slot->number && ARRAY_PUSH(trace->tracks, (struct track){rank, kind, 0}))
        slot->number = trace->tracks.count;
    trace->failed |= !slot || !slot->number;
    return slot ? (int64_t)slot->number - 1 : -1;
}

enum track_kind trace_track_kind(const struct event *event)
{
    if (event->shape == SHAPE_COUNTER)
        return TRACK_COUNTERS;
    if (event_is_on_gpu(event))
        return TRACK_GPU;
    if (event->category == CATEGORY_GPU_USER_ANNOTATION)
        return TRACK_GPU_RANGES;
    if (event->category == CATEGORY_SAMPLE)
        return TRACK_SAMPLES;
    if (event->category == CATEGORY_CUDA_SYNC)
        return TRACK_SYNC;
    if (event->category == CATEGORY_GPU_MEMORY)
        return TRACK_MEMORY;
    if (event_op(event) == OP_MIGRATE || event_op(event) == OP_FAULT)
        return TRACK_MIGRATION;
    if (event->category == CATEGORY_NCCL && event_communicates(event))
        return TRACK_NCCL;
    if (event_is_python_stack(event))
        return TRACK_RANGES;
    if (!fields_has(&event->fields, FIELD_ASYNC))
        return TRACK_THREAD;
    return event->category == CATEGORY_USER_ANNOTATION || event->category >= CATEGORY_COUNT
               ? TRACK_RANGES
               : TRACK_REQUESTS;
}

static bool is_on_stream(enum track_kind kind)
{
    return kind == TRACK_GPU || kind == TRACK_GPU_RANGES;
}

uint64_t trace_gpu_place(const struct event *event)
{
    uint64_t device = (uint64_t)fields_get(&event->fields, FIELD_DEVICE, -1) << 32;

    return is_on_stream(trace_track_kind(event))
               ? device ^ (uint64_t)fields_get(&event->fields, FIELD_STREAM, 0)
               : device;
}

void trace_add_track_name(struct buffer *out, const struct event *event, const char *thread)
{
    static const char *const suffixes[TRACK_SAMPLES + 1] = {
        [TRACK_RANGES] = " ranges", [TRACK_REQUESTS] = " requests",
        [TRACK_SYNC] = " sync",     [TRACK_GPU_RANGES] = " ranges",
        [TRACK_MEMORY] = " memory", [TRACK_MIGRATION] = " unified memory",
    };
    enum track_kind kind = trace_track_kind(event);

    if (kind < TRACK_GPU)
        buffer_add_string(out, thread);
    else if (fields_has(&event->fields, FIELD_DEVICE))
        buffer_printf(out, "GPU %lld", (long long)event->fields.value[FIELD_DEVICE]);
    else
        buffer_add_string(out, kind == TRACK_MIGRATION ? DEVICE_HOST : "GPU");
    if (is_on_stream(kind) && fields_has(&event->fields, FIELD_STREAM))
        buffer_printf(out, " stream %lld", (long long)event->fields.value[FIELD_STREAM]);
    if (event_is_python_stack(event))
        buffer_add_string(out, event->category == CATEGORY_PYTHON_STACK ? " stack" : " samples");
    else if (suffixes[kind])
        buffer_add_string(out, suffixes[kind]);
}

uint32_t trace_category(struct trace *trace, const char *name)
{
    int known = category_find(name);
    return known < 0 ? CATEGORY_COUNT + string_table_add_string(&trace->names, name)
                     : (uint32_t)known;
}

const char *trace_category_name(const struct trace *trace, uint32_t category)
{
    return category < CATEGORY_COUNT ? category_name(category)
                                     : trace_name(trace, category - CATEGORY_COUNT);
}

const char *trace_host_name(const struct trace *trace, int host)
{
    return host < 0 || trace->hosts.items[host].anonymous
               ? NULL
               : trace_name(trace, trace->hosts.items[host].name);
}

const char *trace_host_of(const struct trace *trace, size_t rank)
{
    return trace_host_name(trace, trace->ranks.items[rank].host);
}

bool trace_knows_hosts(const struct trace *trace)
{
    for (size_t i = 0; i < trace->hosts.count; i++) {
        if (!trace->hosts.items[i].anonymous)
            return true;
    }
    return !trace->hosts.count;
}

int64_t trace_error_between(const struct trace *trace, size_t rank, size_t other)
{
    int a = trace->ranks.items[rank].host, b = trace->ranks.items[other].host;

    if (a < 0 || b < 0)
        return UNKNOWN;
    if (a == b)
        return 0;
    int64_t a_ns = trace->hosts.items[a].error_ns, b_ns = trace->hosts.items[b].error_ns;
    return a_ns == UNKNOWN || b_ns == UNKNOWN ? UNKNOWN : a_ns + b_ns;
}

void trace_note(struct trace *trace, const char *ranks, const char *format, ...)
{
    char text[2048];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    struct note note = {.ranks = string_table_add_string(&trace->names, ranks)};
    note.text = string_table_add_string(&trace->names, text);
    trace->failed |= !ARRAY_PUSH(trace->notes, note);
}

void trace_soften_note(struct trace *trace)
{
    if (trace->notes.count)
        trace->notes.items[trace->notes.count - 1].is_remark = true;
}

void trace_put_note_first(struct trace *trace)
{
    if (!trace->notes.count)
        return;
    struct note last = trace->notes.items[trace->notes.count - 1];

    memmove(trace->notes.items + 1, trace->notes.items, (trace->notes.count - 1) * sizeof(last));
    trace->notes.items[0] = last;
}

int trace_check(const struct trace *trace, struct error *err)
{
    if (trace->failed || trace->names.text.failed)
        return error_no_memory(err);
    return trace->texts ? spill_buffer_check(trace->texts, err) : 0;
}
