/* Records are read through the structs of CUDA 12.0. Those of later versions, up to 13, only add
 * members at the end. */
#include "agent/probe/cuda/records.h"

#include <stdio.h>
#include <string.h>

#include "agent/probe/cuda/calls.h"
#include "agent/probe/cuda/devices.h"
#include "agent/probe/ring.h"
#include "base/array.h"

/* No host has been up for 31 years, so a later time is Unix time, CUPTI's default. */
#define LATEST_RAW_NS UINT64_C(1000000000000000000)

#define KERNEL_CACHE_BITS 12

enum place {
    PLACE_UNKNOWN,
    PLACE_HOST,
    PLACE_DEVICE,
};

/* Both tables spell their names as PyTorch does. */
static const struct direction {
    const char *name;
    enum place src, dst;
} directions[] = {
    [CUPTI_ACTIVITY_MEMCPY_KIND_UNKNOWN] = {"Unknown", PLACE_UNKNOWN, PLACE_UNKNOWN},
    [CUPTI_ACTIVITY_MEMCPY_KIND_HTOD] = {"HtoD", PLACE_HOST, PLACE_DEVICE},
    [CUPTI_ACTIVITY_MEMCPY_KIND_DTOH] = {"DtoH", PLACE_DEVICE, PLACE_HOST},
    [CUPTI_ACTIVITY_MEMCPY_KIND_HTOA] = {"HtoA", PLACE_HOST, PLACE_DEVICE},
    [CUPTI_ACTIVITY_MEMCPY_KIND_ATOH] = {"AtoH", PLACE_DEVICE, PLACE_HOST},
    [CUPTI_ACTIVITY_MEMCPY_KIND_ATOA] = {"AtoA", PLACE_DEVICE, PLACE_DEVICE},
    [CUPTI_ACTIVITY_MEMCPY_KIND_ATOD] = {"AtoD", PLACE_DEVICE, PLACE_DEVICE},
    [CUPTI_ACTIVITY_MEMCPY_KIND_DTOA] = {"DtoA", PLACE_DEVICE, PLACE_DEVICE},
    [CUPTI_ACTIVITY_MEMCPY_KIND_DTOD] = {"DtoD", PLACE_DEVICE, PLACE_DEVICE},
    [CUPTI_ACTIVITY_MEMCPY_KIND_HTOH] = {"HtoH", PLACE_HOST, PLACE_HOST},
    /* Only a peer record says which two devices. */
    [CUPTI_ACTIVITY_MEMCPY_KIND_PTOP] = {"PtoP", PLACE_UNKNOWN, PLACE_UNKNOWN},
};

static const char *const memories[] = {
    [CUPTI_ACTIVITY_MEMORY_KIND_UNKNOWN] = "Unknown",
    [CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE] = "Pageable",
    [CUPTI_ACTIVITY_MEMORY_KIND_PINNED] = "Pinned",
    [CUPTI_ACTIVITY_MEMORY_KIND_DEVICE] = "Device",
    [CUPTI_ACTIVITY_MEMORY_KIND_ARRAY] = "Array",
    [CUPTI_ACTIVITY_MEMORY_KIND_MANAGED] = "Managed",
    [CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC] = "Device Static",
    [CUPTI_ACTIVITY_MEMORY_KIND_MANAGED_STATIC] = "Managed Static",
};

/* A kind that a later CUPTI added falls into row 0, "Unknown". */
#define ROW_OF(table, kind) ((size_t)(kind) < ARRAY_LEN(table) ? (size_t)(kind) : 0)

/* Acquire: pairs with the release in cache_text(), which publishes the label. */
static struct label *cached(_Atomic(struct label *) *slot)
{
    return atomic_load_explicit(slot, memory_order_acquire);
}

static struct label *cache_text(_Atomic(struct label *) *slot, const char *text)
{
    struct label *label = recorder_intern(text);

    atomic_store_explicit(slot, label, memory_order_release);
    return label;
}

/* The records of one kernel share their name's address, which finds the label without a lock or a
 * hash of the text. Once a module is unloaded the address may hold another name, hence the
 * comparison. */
static struct label *kernel_name(const char *name)
{
    static struct label unknown = LABEL_LASTING("unknown kernel");
    static _Atomic(struct label *) cache[1 << KERNEL_CACHE_BITS];

    if (!name || !*name)
        return &unknown;
    /* Fibonacci hashing: the factor is 2^64 over the golden ratio. */
    size_t slot = ((uintptr_t)name * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - KERNEL_CACHE_BITS);
    struct label *label = cached(&cache[slot]);

    if (label && strncmp(label->text, name, RING_MAX_TEXT_BYTES) == 0)
        return label;
    return cache_text(&cache[slot], name);
}

static struct label *copy_name(uint8_t copy_kind, uint8_t src_kind, uint8_t dst_kind)
{
    static _Atomic(struct label *) cache[ARRAY_LEN(directions)][ARRAY_LEN(memories)]
                                        [ARRAY_LEN(memories)];
    size_t direction = ROW_OF(directions, copy_kind);
    size_t src = ROW_OF(memories, src_kind), dst = ROW_OF(memories, dst_kind);
    struct label *label = cached(&cache[direction][src][dst]);
    char text[64];

    if (label)
        return label;
    snprintf(text, sizeof(text), "Memcpy %s (%s -> %s)", directions[direction].name, memories[src],
             memories[dst]);
    return cache_text(&cache[direction][src][dst], text);
}

static struct label *memset_name(uint16_t memory_kind)
{
    static _Atomic(struct label *) cache[ARRAY_LEN(memories)];
    size_t memory = ROW_OF(memories, memory_kind);
    struct label *label = cached(&cache[memory]);
    char text[64];

    if (label)
        return label;
    snprintf(text, sizeof(text), "Memset (%s)", memories[memory]);
    return cache_text(&cache[memory], text);
}

static struct label *place_name(enum place place, uint32_t device)
{
    static struct label host = LABEL_LASTING("host");

    if (place == PLACE_UNKNOWN)
        return NULL;
    return place == PLACE_HOST ? &host : cuda_device_name(device);
}

static void note_wrong_clock(void)
{
    static atomic_flag noted = ATOMIC_FLAG_INIT;

    /* Relaxed: the flag guards no data. */
    if (!atomic_flag_test_and_set_explicit(&noted, memory_order_relaxed))
        recorder_note("GPU events are missing: CUPTI timed them on its own clock, as it does when "
                      "another tool started it first; run one tool at a time");
}

static void write_slice(enum category category, struct label *name, uint64_t start_ns,
                        uint64_t end_ns, const struct fields *fields)
{
    /* CUPTI leaves 0 where it had no memory for timing, or where the work had not finished. */
    bool timed = start_ns != 0 && start_ns <= end_ns;

    if (name && timed && end_ns <= LATEST_RAW_NS) {
        recorder_slice(category, name, (int64_t)start_ns, (int64_t)end_ns, fields);
        return;
    }
    recorder_count_lost(1);
    if (timed && start_ns > LATEST_RAW_NS)
        note_wrong_clock();
}

static void start_gpu_fields(struct fields *fields, uint32_t correlation, uint32_t device,
                             uint32_t context, uint32_t stream)
{
    fields->present = 0;
    fields_set(fields, FIELD_CORRELATION, correlation);
    fields_set(fields, FIELD_DEVICE, device);
    fields_set(fields, FIELD_CONTEXT, context);
    fields_set(fields, FIELD_STREAM, stream);
}

static void translate_kernel(const CUpti_ActivityKernel9 *kernel)
{
    struct fields fields;

    start_gpu_fields(&fields, kernel->correlationId, kernel->deviceId, kernel->contextId,
                     kernel->streamId);
    fields_set(&fields, FIELD_GRID, field_triple(kernel->gridX, kernel->gridY, kernel->gridZ));
    fields_set(&fields, FIELD_BLOCK, field_triple(kernel->blockX, kernel->blockY, kernel->blockZ));
    fields_set(&fields, FIELD_REGISTERS, kernel->registersPerThread);
    fields_set(&fields, FIELD_SHARED_MEMORY,
               (int64_t)kernel->staticSharedMemory + kernel->dynamicSharedMemory);
    write_slice(CATEGORY_KERNEL, kernel_name(kernel->name), kernel->start, kernel->end, &fields);
}

static void translate_copy(const CUpti_ActivityMemcpy5 *copy)
{
    const struct direction *direction = &directions[ROW_OF(directions, copy->copyKind)];
    struct fields fields;

    start_gpu_fields(&fields, copy->correlationId, copy->deviceId, copy->contextId, copy->streamId);
    fields_set(&fields, FIELD_BYTES, (int64_t)copy->bytes);
    recorder_set_name(&fields, FIELD_SRC_DEVICE, place_name(direction->src, copy->deviceId));
    recorder_set_name(&fields, FIELD_DST_DEVICE, place_name(direction->dst, copy->deviceId));
    write_slice(CATEGORY_GPU_MEMCPY, copy_name(copy->copyKind, copy->srcKind, copy->dstKind),
                copy->start, copy->end, &fields);
}

static void translate_peer_copy(const CUpti_ActivityMemcpyPtoP4 *copy)
{
    struct fields fields;

    start_gpu_fields(&fields, copy->correlationId, copy->deviceId, copy->contextId, copy->streamId);
    fields_set(&fields, FIELD_BYTES, (int64_t)copy->bytes);
    recorder_set_name(&fields, FIELD_SRC_DEVICE, cuda_device_name(copy->srcDeviceId));
    recorder_set_name(&fields, FIELD_DST_DEVICE, cuda_device_name(copy->dstDeviceId));
    write_slice(CATEGORY_GPU_MEMCPY, copy_name(copy->copyKind, copy->srcKind, copy->dstKind),
                copy->start, copy->end, &fields);
}

static void translate_memset(const CUpti_ActivityMemset4 *fill)
{
    struct fields fields;

    start_gpu_fields(&fields, fill->correlationId, fill->deviceId, fill->contextId, fill->streamId);
    fields_set(&fields, FIELD_BYTES, (int64_t)fill->bytes);
    write_slice(CATEGORY_GPU_MEMSET, memset_name(fill->memoryKind), fill->start, fill->end,
                &fields);
}

static void translate_call(const CUpti_ActivityAPI *call, CUpti_CallbackDomain domain,
                           enum category category)
{
    struct fields fields;

    if (cuda_call_is_muted(domain, call->cbid))
        return;
    fields.present = 0;
    fields_set(&fields, FIELD_THREAD, call->threadId);
    fields_set(&fields, FIELD_CORRELATION, call->correlationId);
    if (call->returnValue)
        fields_set(&fields, FIELD_ERROR, call->returnValue);
    write_slice(category, cuda_call_name(domain, call->cbid), call->start, call->end, &fields);
}

static void learn_device(const CUpti_ActivityDevice4 *device)
{
    CUuuid uuid = device->isMigEnabled ? device->migUuid : device->uuid;

    /* The id of a GPU that CUDA_VISIBLE_DEVICES hides is no ordinal of this process. */
    if (device->isCudaVisible)
        cuda_device_learn(device->id, &uuid, device->isMigEnabled);
}

void cupti_record_translate(const CUpti_Activity *record)
{
    const void *any = record;

    switch (record->kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        translate_kernel(any);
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
        translate_call(any, CUPTI_CB_DOMAIN_RUNTIME_API, CATEGORY_CUDA_RUNTIME);
        break;
    case CUPTI_ACTIVITY_KIND_DRIVER:
        translate_call(any, CUPTI_CB_DOMAIN_DRIVER_API, CATEGORY_CUDA_DRIVER);
        break;
    case CUPTI_ACTIVITY_KIND_DEVICE:
        learn_device(any);
        break;
    default:
        break;
    }
}
