#include "agent/probe/cuda/calls.h"

#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <string.h>

#include "agent/probe/cuda/library.h"
#include "base/array.h"
#include "base/text.h"

/* Well above CUDA 13's ids, which end near 800. Higher ones are looked up each time. */
#define CACHED_IDS 2048

/* Frameworks make these around every launch, or poll with them, and none starts any work. */
static const CUpti_CallbackId muted_runtime[] = {
    CUPTI_RUNTIME_TRACE_CBID_cudaGetLastError_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaPeekAtLastError_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaGetDevice_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaStreamQuery_v3020,
    CUPTI_RUNTIME_TRACE_CBID_cudaStreamQuery_ptsz_v7000,
    CUPTI_RUNTIME_TRACE_CBID_cudaEventQuery_v3020,
};

static const CUpti_CallbackId muted_driver[] = {
    CUPTI_DRIVER_TRACE_CBID_cuCtxGetCurrent,
    CUPTI_DRIVER_TRACE_CBID_cuStreamQuery,
    CUPTI_DRIVER_TRACE_CBID_cuStreamQuery_ptsz,
    CUPTI_DRIVER_TRACE_CBID_cuEventQuery,
    /* The probe makes these, and a record does not tell its calls from the job's. */
    CUPTI_DRIVER_TRACE_CBID_cuPointerGetAttributes,
    CUPTI_DRIVER_TRACE_CBID_cuDeviceGet,
    CUPTI_DRIVER_TRACE_CBID_cuDeviceGetUuid,
    CUPTI_DRIVER_TRACE_CBID_cuDeviceGetUuid_v2,
};

void cuda_calls_mute(void)
{
    /* A refusal costs only time, as these records are filtered anyway. */
    for (size_t i = 0; cupti.enable_runtime_call && i < ARRAY_LEN(muted_runtime); i++)
        cupti.enable_runtime_call(muted_runtime[i], 0);
    for (size_t i = 0; cupti.enable_driver_call && i < ARRAY_LEN(muted_driver); i++)
        cupti.enable_driver_call(muted_driver[i], 0);
    /* Otherwise each poll of an unfinished stream or event leaves a synchronisation record. */
    if (cupti.enable_all_syncs)
        cupti.enable_all_syncs(0);
}

static bool contains(const CUpti_CallbackId *ids, size_t count, CUpti_CallbackId id)
{
    for (size_t i = 0; i < count; i++) {
        if (ids[i] == id)
            return true;
    }
    return false;
}

bool cuda_call_is_muted(CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    if (domain == CUPTI_CB_DOMAIN_RUNTIME_API)
        return contains(muted_runtime, ARRAY_LEN(muted_runtime), id);
    return contains(muted_driver, ARRAY_LEN(muted_driver), id);
}

static struct label *look_up(CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    static struct label unknown = LABEL_LASTING("unknown call");
    const char *versioned = NULL;
    char name[128];

    if (cupti.callback_name(domain, id, &versioned) != CUPTI_SUCCESS || !versioned)
        return &unknown;
    text_copy(name, sizeof(name), versioned);
    text_remove_versions(name);

    struct label *label = recorder_intern(name);
    return label ? label : &unknown;
}

struct label *cuda_call_name(CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    static _Atomic(struct label *) cache[2][CACHED_IDS];

    if (id >= CACHED_IDS)
        return look_up(domain, id);
    _Atomic(struct label *) *slot = &cache[domain == CUPTI_CB_DOMAIN_RUNTIME_API][id];
    /* Acquire: pairs with the release below, which publishes the label. */
    struct label *label = atomic_load_explicit(slot, memory_order_acquire);

    if (!label) {
        label = look_up(domain, id);
        atomic_store_explicit(slot, label, memory_order_release);
    }
    return label;
}
