#include "agent/probe/cuda/activity_kinds.h"

#include "agent/probe/capture.h"
#include "agent/probe/cuda/calls.h"
#include "agent/probe/cuda/libraries/error_text.h"
#include "agent/probe/cuda/libraries/library.h"
#include "agent/probe/cuda/unified_memory.h"
#include "base/array.h"
#include "base/buffer.h"

#define KIND(name) CUPTI_ACTIVITY_KIND_##name

/* CUPTI 13.0.48, in which disabling kernel records can deadlock. Update 1 fixed that. */
#define DEADLOCKING_VERSION 130000

/* The optional kinds: a trace is still useful without any of them. */
static struct further_kind {
    const char *what;
    CUpti_ActivityKind kind;
    bool kineto_uses;
    bool is_enabled, is_refused;
} further_kinds[] = {
    {"device UUIDs", KIND(DEVICE), .kineto_uses = false},
    {"copies", KIND(MEMCPY), .kineto_uses = true},
    {"peer copies", KIND(MEMCPY2), .kineto_uses = false},
    {"memsets", KIND(MEMSET), .kineto_uses = true},
    {"runtime calls", KIND(RUNTIME), .kineto_uses = true},
    /* NCCL and Triton launch their kernels without the runtime. */
    {"driver calls", KIND(DRIVER), .kineto_uses = true},
    {"contexts", KIND(CONTEXT), .kineto_uses = false},
    {"synchronisation", KIND(SYNCHRONIZATION), .kineto_uses = false},
    {"allocations", KIND(MEMORY2), .kineto_uses = false},
    {"CUPTI's overhead", KIND(OVERHEAD), .kineto_uses = true},
    /* With this kind, CUPTI reports a graph as a whole instead of its nodes. */
    {"whole graphs", KIND(GRAPH_TRACE), .kineto_uses = false},
};

static bool unified_is_enabled, unified_is_refused;

static bool is_chosen(CUpti_ActivityKind kind)
{
    if (kind == KIND(MEMORY2))
        return !capture_gate.config.without_allocations;
    return kind != KIND(GRAPH_TRACE) || capture_gate.config.whole_graphs;
}

/* Turns off the records of a kind that the probe would only discard. */
static void narrow(CUpti_ActivityKind kind)
{
    if (kind == KIND(RUNTIME))
        cuda_calls_mute_others(CUPTI_CB_DOMAIN_RUNTIME_API);
    if (kind == KIND(DRIVER))
        cuda_calls_mute_others(CUPTI_CB_DOMAIN_DRIVER_API);
    /* Otherwise each poll of an unfinished stream or event leaves a synchronisation record. */
    if (kind == KIND(SYNCHRONIZATION) && cupti.enable_all_syncs)
        cupti.enable_all_syncs(0);
}

static void enable_further_kinds(void)
{
    struct buffer refused = {0};
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(further_kinds); i++) {
        struct further_kind *row = &further_kinds[i];

        if (row->is_refused || !is_chosen(row->kind))
            continue;
        row->is_refused =
            cupti_result_check(cupti.enable(row->kind), "cuptiActivityEnable", &err) < 0;
        row->is_enabled = !row->is_refused;
        if (row->is_enabled)
            narrow(row->kind);
        else
            buffer_printf(&refused, "%s%s", refused.size ? ", " : "", row->what);
    }
    if (refused.size)
        recorder_note("GPU events are missing (%s): %s", buffer_string(&refused), err.message);
    buffer_free(&refused);
}

int activity_kinds_enable(struct error *err)
{
    /* The other kind of kernel record would make the job's kernels run one at a time. */
    int rc = cupti_result_check(cupti.enable(KIND(CONCURRENT_KERNEL)), "cuptiActivityEnable", err);

    if (rc == 0)
        enable_further_kinds();
    return rc;
}

void activity_kinds_enable_unified(void)
{
    struct error err;

    if (unified_is_enabled || unified_is_refused)
        return;
    unified_is_enabled = unified_memory_enable(capture_gate.config.page_faults, &err) == 0;
    unified_is_refused = !unified_is_enabled;
    if (unified_is_refused)
        recorder_note("GPU events are missing (unified memory): %s", err.message);
}

static void disable_further_kinds(bool all)
{
    for (size_t i = 0; i < ARRAY_LEN(further_kinds); i++) {
        struct further_kind *row = &further_kinds[i];

        if (row->is_enabled && (all || !row->kineto_uses)) {
            cupti.disable(row->kind);
            row->is_enabled = false;
        }
    }
    /* In a job without managed memory this kind makes no records, and disabling it blocks for 2 s
     * (CUPTI 13.0). That would hold up the next window, or the start of the job's profiler. */
    if (unified_is_enabled && unified_memory_is_used()) {
        cupti.disable(KIND(UNIFIED_MEMORY_COUNTER));
        unified_is_enabled = false;
    }
}

void activity_kinds_disable(void)
{
    disable_further_kinds(true);
    if (cupti.version != DEADLOCKING_VERSION)
        cupti.disable(KIND(CONCURRENT_KERNEL));
}

void activity_kinds_leave_to_kineto(void)
{
    disable_further_kinds(false);
}
