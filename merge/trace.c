#include "merge/trace.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/job.h"

const char *const rank_end_names[] = {"unknown", "exit", "signal", "lost", "running"};
const char *const clock_method_names[] = {"reference", "pings", "none"};

void trace_free(struct trace *trace)
{
    names_free(&trace->names);
    free(trace->ranks.items);
    free(trace->hosts.items);
    free(trace->tracks.items);
    free(trace->notes.items);
    map_free(&trace->host_by_name);
    map_free(&trace->track_by_key);
    map_free(&trace->nccl_kernels);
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
    struct host host = {names_add_string(&trace->names, name), METHOD_REFERENCE, 0, 0};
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
    if (event_is_on_gpu(event))
        return TRACK_GPU;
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
    if (!fields_has(&event->fields, FIELD_ASYNC))
        return TRACK_THREAD;
    return event->category == CATEGORY_USER_ANNOTATION ? TRACK_RANGES : TRACK_REQUESTS;
}

bool trace_is_nccl_kernel(struct trace *trace, uint32_t name)
{
    enum {
        UNSEEN,
        NO,
        YES
    };
    struct map_slot *slot = map_insert(&trace->nccl_kernels, name);

    if (slot && slot->number == UNSEEN)
        slot->number = strstr(trace_name(trace, name), "nccl") ? YES : NO;
    trace->failed |= !slot;
    return slot && slot->number == YES;
}

const char *trace_host_of(const struct trace *trace, size_t rank)
{
    int host = trace->ranks.items[rank].host;
    return host < 0 ? NULL : trace_name(trace, trace->hosts.items[host].name);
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

    struct note note = {.ranks = names_add_string(&trace->names, ranks)};
    note.text = names_add_string(&trace->names, text);
    trace->failed |= !ARRAY_PUSH(trace->notes, note);
}

int trace_check(const struct trace *trace, struct error *err)
{
    return trace->failed || trace->names.text.failed ? error_no_memory(err) : 0;
}
