/* Records are read through the structs of CUDA 12.0. Later versions, up to 13, only append
 * members. */
#include "agent/probe/cuda/records.h"

#include <stdio.h>
#include <string.h>

#include "agent/probe/capture.h"
#include "agent/probe/cuda/calls.h"
#include "agent/probe/cuda/correlation.h"
#include "agent/probe/cuda/event.h"
#include "agent/probe/cuda/libraries/devices.h"
#include "agent/probe/cuda/unified_memory.h"

#define KERNEL_CACHE_BITS 12

enum copy_end {
    END_UNKNOWN,
    END_HOST,
    END_DEVICE,
};

/* The names in these tables are spelled as in PyTorch's traces. */
static const struct copy_direction {
    const char *name;
    enum copy_end src, dst;
} directions[] = {
    [CUPTI_ACTIVITY_MEMCPY_KIND_UNKNOWN] = {"Unknown", END_UNKNOWN, END_UNKNOWN},
    [CUPTI_ACTIVITY_MEMCPY_KIND_HTOD] = {"HtoD", END_HOST, END_DEVICE},
    [CUPTI_ACTIVITY_MEMCPY_KIND_DTOH] = {"DtoH", END_DEVICE, END_HOST},
    [CUPTI_ACTIVITY_MEMCPY_KIND_HTOA] = {"HtoA", END_HOST, END_DEVICE},
    [CUPTI_ACTIVITY_MEMCPY_KIND_ATOH] = {"AtoH", END_DEVICE, END_HOST},
    [CUPTI_ACTIVITY_MEMCPY_KIND_ATOA] = {"AtoA", END_DEVICE, END_DEVICE},
    [CUPTI_ACTIVITY_MEMCPY_KIND_ATOD] = {"AtoD", END_DEVICE, END_DEVICE},
    [CUPTI_ACTIVITY_MEMCPY_KIND_DTOA] = {"DtoA", END_DEVICE, END_DEVICE},
    [CUPTI_ACTIVITY_MEMCPY_KIND_DTOD] = {"DtoD", END_DEVICE, END_DEVICE},
    [CUPTI_ACTIVITY_MEMCPY_KIND_HTOH] = {"HtoH", END_HOST, END_HOST},
    /* Only a peer record says which two devices. */
    [CUPTI_ACTIVITY_MEMCPY_KIND_PTOP] = {"PtoP", END_UNKNOWN, END_UNKNOWN},
};

static struct label pageable = LABEL_LASTING("pageable");
static struct label pinned = LABEL_LASTING("pinned");
static struct label managed = LABEL_LASTING("managed");
static struct label on_device = LABEL_LASTING("device");
static struct label device_array = LABEL_LASTING("array");
static struct label device_static = LABEL_LASTING("device static");
static struct label managed_static = LABEL_LASTING("managed static");

static const struct cupti_memory {
    const char *name;
    struct label *as_host_end;   /* NULL if this kind is never host memory */
    struct label *as_allocation; /* NULL if it is never GPU memory */
} memories[] = {
    [CUPTI_ACTIVITY_MEMORY_KIND_UNKNOWN] = {"Unknown", NULL, NULL},
    [CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE] = {"Pageable", &pageable, NULL},
    [CUPTI_ACTIVITY_MEMORY_KIND_PINNED] = {"Pinned", &pinned, NULL},
    [CUPTI_ACTIVITY_MEMORY_KIND_DEVICE] = {"Device", NULL, &on_device},
    [CUPTI_ACTIVITY_MEMORY_KIND_ARRAY] = {"Array", NULL, &device_array},
    [CUPTI_ACTIVITY_MEMORY_KIND_MANAGED] = {"Managed", &managed, &managed},
    [CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC] = {"Device Static", NULL, &device_static},
    [CUPTI_ACTIVITY_MEMORY_KIND_MANAGED_STATIC] = {"Managed Static", &managed, &managed_static},
};

static struct label sync_names[] = {
    [CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_UNKNOWN] = LABEL_LASTING("Unknown Sync"),
    [CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE] = LABEL_LASTING("Event Sync"),
    [CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT] = LABEL_LASTING("Stream Wait Event"),
    [CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE] = LABEL_LASTING("Stream Sync"),
    [CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE] = LABEL_LASTING("Context Sync"),
};

/* Listed by number, since early CUDA 12 headers lack the last five. Row 0 is for unknown kinds. */
static struct {
    uint32_t kind;
    struct label name;
} overheads[] = {
    {0, LABEL_LASTING("Unknown Overhead")},
    {1, LABEL_LASTING("Driver Compiler")},
    {1 << 16, LABEL_LASTING("Buffer Flush")},
    {2 << 16, LABEL_LASTING("Instrumentation")},
    {3 << 16, LABEL_LASTING("Resource")},
    {4 << 16, LABEL_LASTING("Runtime Triggered Module Loading")},
    {5 << 16, LABEL_LASTING("Lazy Function Loading")},
    {6 << 16, LABEL_LASTING("Command Buffer Full")},
    {7 << 16, LABEL_LASTING("Activity Buffer Request")},
    {8 << 16, LABEL_LASTING("UVM Activity Init")},
};

/* Returns the label of a kernel's name, or NULL once the quota for names is used up. All records of
 * one kernel point to the same string, so its address finds the label without a lock or a hash of
 * the text. The text is still compared, because the address may be reused after a module is
 * unloaded. */
static struct label *kernel_name(const char *name)
{
    static struct label unknown = LABEL_LASTING("unknown kernel");
    static _Atomic(struct label *) cache[1 << KERNEL_CACHE_BITS];

    if (!name || !*name)
        return &unknown;
    /* Fibonacci hashing: the factor is 2^64 over the golden ratio. */
    size_t slot = ((uintptr_t)name * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - KERNEL_CACHE_BITS);
    struct label *label = cupti_event_cached_name(&cache[slot]);

    if (label && strncmp(label->text, name, RING_MAX_TEXT_BYTES) == 0)
        return label;
    label = recorder_intern(name);
    atomic_store_explicit(&cache[slot], label, memory_order_release);
    return label;
}

static struct label *copy_name(uint8_t copy_kind, uint8_t src_kind, uint8_t dst_kind)
{
    static _Atomic(struct label *) cache[ARRAY_LEN(directions)][ARRAY_LEN(memories)]
                                        [ARRAY_LEN(memories)];
    size_t direction = ROW_OF(directions, copy_kind);
    size_t src = ROW_OF(memories, src_kind), dst = ROW_OF(memories, dst_kind);
    struct label *label = cupti_event_cached_name(&cache[direction][src][dst]);
    char text[64];

    if (label)
        return label;
    snprintf(text, sizeof(text), "Memcpy %s (%s -> %s)", directions[direction].name,
             memories[src].name, memories[dst].name);
    return cupti_event_cache_name(&cache[direction][src][dst], text);
}

static struct label *memset_name(uint16_t memory_kind)
{
    static _Atomic(struct label *) cache[ARRAY_LEN(memories)];
    size_t memory = ROW_OF(memories, memory_kind);
    struct label *label = cupti_event_cached_name(&cache[memory]);
    char text[64];

    if (label)
        return label;
    snprintf(text, sizeof(text), "Memset (%s)", memories[memory].name);
    return cupti_event_cache_name(&cache[memory], text);
}

static struct label *end_name(enum copy_end end, uint32_t device)
{
    if (end == END_UNKNOWN)
        return NULL;
    return end == END_HOST ? &cuda_host_name : cuda_device_name(device);
}

/* A macro, because each kind of record has these members at different offsets. */
#define START_GPU_FIELDS(fields, work)                                                \
    start_gpu_fields(fields, correlation_widen((work)->correlationId, (work)->start), \
                     (work)->deviceId, (work)->contextId, (work)->streamId)

static void start_gpu_fields(struct fields *fields, int64_t correlation, uint32_t device,
                             uint32_t context, uint32_t stream)
{
    fields_start(fields, FIELD_CORRELATION, correlation);
    fields_set(fields, FIELD_DEVICE, device);
    fields_set(fields, FIELD_CONTEXT, context);
    fields_set(fields, FIELD_STREAM, stream);
    /* The context's own record may come in a later buffer, or never if CUPTI was off at its
     * creation. */
    cuda_context_learn(context, device);
}

static void set_graph(struct fields *fields, uint32_t graph, uint64_t node)
{
    if (graph)
        fields_set(fields, FIELD_GRAPH, graph);
    if (node)
        fields_set(fields, FIELD_GRAPH_NODE, (int64_t)node);
}

static void translate_kernel(const CUpti_ActivityKernel9 *kernel)
{
    struct label *name = kernel_name(kernel->name), copied_name = {.text = kernel->name};
    struct fields fields;

    START_GPU_FIELDS(&fields, kernel);
    fields_set(&fields, FIELD_GRID, field_triple(kernel->gridX, kernel->gridY, kernel->gridZ));
    fields_set(&fields, FIELD_BLOCK, field_triple(kernel->blockX, kernel->blockY, kernel->blockZ));
    fields_set(&fields, FIELD_REGISTERS, kernel->registersPerThread);
    fields_set(&fields, FIELD_SHARED_MEMORY,
               (int64_t)kernel->staticSharedMemory + kernel->dynamicSharedMemory);
    set_graph(&fields, kernel->graphId, kernel->graphNodeId);
    cupti_event_work(CATEGORY_KERNEL, name ? name : &copied_name, kernel->start, kernel->end,
                     &fields);
}

static void translate_graph(const CUpti_ActivityGraphTrace *graph)
{
    static struct label name = LABEL_LASTING("CUDA graph");
    struct fields fields;

    START_GPU_FIELDS(&fields, graph);
    set_graph(&fields, graph->graphId, 0);
    cupti_event_work(CATEGORY_KERNEL, &name, graph->start, graph->end, &fields);
}

static void translate_copy(const CUpti_ActivityMemcpy5 *copy)
{
    const struct copy_direction *direction = &directions[ROW_OF(directions, copy->copyKind)];
    struct fields fields;

    START_GPU_FIELDS(&fields, copy);
    fields_set(&fields, FIELD_BYTES, (int64_t)copy->bytes);
    recorder_set_name(&fields, FIELD_SRC_DEVICE, end_name(direction->src, copy->deviceId));
    recorder_set_name(&fields, FIELD_DST_DEVICE, end_name(direction->dst, copy->deviceId));
    if (direction->src != direction->dst) {
        uint8_t host_kind = direction->src == END_HOST ? copy->srcKind : copy->dstKind;

        recorder_set_name(&fields, FIELD_HOST_MEMORY,
                          memories[ROW_OF(memories, host_kind)].as_host_end);
    }
    set_graph(&fields, copy->graphId, copy->graphNodeId);
    cupti_event_work(CATEGORY_GPU_MEMCPY, copy_name(copy->copyKind, copy->srcKind, copy->dstKind),
                     copy->start, copy->end, &fields);
}

static void translate_peer_copy(const CUpti_ActivityMemcpyPtoP4 *copy)
{
    struct fields fields;

    START_GPU_FIELDS(&fields, copy);
    fields_set(&fields, FIELD_BYTES, (int64_t)copy->bytes);
    recorder_set_name(&fields, FIELD_SRC_DEVICE, cuda_device_name(copy->srcDeviceId));
    recorder_set_name(&fields, FIELD_DST_DEVICE, cuda_device_name(copy->dstDeviceId));
    set_graph(&fields, copy->graphId, copy->graphNodeId);
    cupti_event_work(CATEGORY_GPU_MEMCPY, copy_name(copy->copyKind, copy->srcKind, copy->dstKind),
                     copy->start, copy->end, &fields);
}

static void translate_memset(const CUpti_ActivityMemset4 *fill)
{
    struct fields fields;

    START_GPU_FIELDS(&fields, fill);
    fields_set(&fields, FIELD_BYTES, (int64_t)fill->bytes);
    set_graph(&fields, fill->graphId, fill->graphNodeId);
    cupti_event_work(CATEGORY_GPU_MEMSET, memset_name(fill->memoryKind), fill->start, fill->end,
                     &fields);
}

/* NULL if the call is not recorded. */
static struct label *call_name(const CUpti_ActivityAPI *call)
{
    bool is_runtime = call->kind == CUPTI_ACTIVITY_KIND_RUNTIME;

    return cuda_call_name(is_runtime ? CUPTI_CB_DOMAIN_RUNTIME_API : CUPTI_CB_DOMAIN_DRIVER_API,
                          call->cbid);
}

static void translate_call(const CUpti_ActivityAPI *call, enum category category)
{
    struct label *name = call_name(call);
    struct fields fields;

    if (!name)
        return;
    fields_start(&fields, FIELD_THREAD, call->threadId);
    fields_set(&fields, FIELD_CORRELATION, correlation_widen(call->correlationId, call->start));
    if (call->returnValue)
        fields_set(&fields, FIELD_ERROR, call->returnValue);
    cupti_event_slice(category, name, call->start, call->end, &fields);
}

static void translate_sync(const CUpti_ActivitySynchronization *sync)
{
    struct fields fields;

    fields_start(&fields, FIELD_CORRELATION, correlation_widen(sync->correlationId, sync->start));
    fields_set(&fields, FIELD_CONTEXT, sync->contextId);
    cuda_context_describe(sync->contextId, &fields);
    if (sync->streamId != (uint32_t)CUPTI_SYNCHRONIZATION_INVALID_VALUE)
        fields_set(&fields, FIELD_STREAM, sync->streamId);
    cupti_event_slice(CATEGORY_CUDA_SYNC, &sync_names[ROW_OF(sync_names, sync->type)], sync->start,
                      sync->end, &fields);
}

static void translate_allocation(const CUpti_ActivityMemory3 *change)
{
    static struct label allocate = LABEL_LASTING("allocate"), release = LABEL_LASTING("free");
    struct label *kind = memories[ROW_OF(memories, change->memoryKind)].as_allocation;
    bool allocates = change->memoryOperationType == CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION;
    bool releases = change->memoryOperationType == CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE;
    struct fields fields;

    if (!kind || !change->bytes || !(allocates || releases))
        return;
    fields_start(&fields, FIELD_BYTES, (int64_t)change->bytes);
    fields_set(&fields, FIELD_ADDRESS, (int64_t)change->address);
    fields_set(&fields, FIELD_DEVICE, change->deviceId);
    recorder_set_name(&fields, FIELD_CAUSE, kind);
    cupti_event_mark(CATEGORY_GPU_MEMORY, allocates ? &allocate : &release, change->timestamp,
                     &fields);
}

static void translate_overhead(const CUpti_ActivityOverhead *overhead)
{
    size_t row = ARRAY_LEN(overheads) - 1;
    struct fields fields;

    while (row && overheads[row].kind != (uint32_t)overhead->overheadKind)
        row--;
    fields.present = 0;
    if (overhead->objectKind == CUPTI_ACTIVITY_OBJECT_THREAD)
        fields_set(&fields, FIELD_THREAD, overhead->objectId.pt.threadId);
    cupti_event_slice(CATEGORY_OVERHEAD, &overheads[row].name, overhead->start, overhead->end,
                      &fields);
}

static void learn_call(const CUpti_ActivityAPI *call)
{
    if (!call->correlationId || !cupti_event_is_time(call->start))
        return;
    int64_t correlation = correlation_learn(call->correlationId, call->start,
                                            call->kind == CUPTI_ACTIVITY_KIND_RUNTIME);

    capture_note_call((int64_t)call->start, correlation);
}

static void learn_device(const CUpti_ActivityDevice4 *device)
{
    CUuuid uuid = device->isMigEnabled ? device->migUuid : device->uuid;

    /* A GPU that CUDA_VISIBLE_DEVICES hides has an id that is not an ordinal of this process. A
     * UUID that came from the driver is kept. */
    if (device->isCudaVisible && !cuda_device_uuid(device->id))
        cuda_device_learn(device->id, &uuid, device->isMigEnabled);
}

void cupti_record_learn(const CUpti_Activity *record)
{
    const void *any = record;
    const CUpti_ActivityContext *context = any;

    if (record->kind == CUPTI_ACTIVITY_KIND_RUNTIME || record->kind == CUPTI_ACTIVITY_KIND_DRIVER)
        learn_call(any);
    else if (record->kind == CUPTI_ACTIVITY_KIND_CONTEXT)
        cuda_context_learn(context->contextId, context->deviceId);
    else if (record->kind == CUPTI_ACTIVITY_KIND_DEVICE)
        learn_device(any);
}

void cupti_record_translate(const CUpti_Activity *record)
{
    const void *any = record;

    switch (record->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        translate_kernel(any);
        break;
    case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
        translate_graph(any);
        break;
    case CUPTI_ACTIVITY_KIND_MEMCPY:
        translate_copy(any);
        break;
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
        translate_peer_copy(any);
        break;
    case CUPTI_ACTIVITY_KIND_MEMSET:
        translate_memset(any);
        break;
    case CUPTI_ACTIVITY_KIND_RUNTIME:
        translate_call(any, CATEGORY_CUDA_RUNTIME);
        break;
    case CUPTI_ACTIVITY_KIND_DRIVER:
        translate_call(any, CATEGORY_CUDA_DRIVER);
        break;
    case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
        translate_sync(any);
        break;
    case CUPTI_ACTIVITY_KIND_MEMORY2:
        translate_allocation(any);
        break;
    case CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER:
        unified_memory_translate(any);
        break;
    case CUPTI_ACTIVITY_KIND_OVERHEAD:
        translate_overhead(any);
        break;
    default:
        break;
    }
}
