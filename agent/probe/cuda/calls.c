#include "agent/probe/cuda/calls.h"

#include <string.h>

#include "agent/probe/cuda/event.h"
#include "agent/probe/cuda/libraries/library.h"
#include "base/text.h"

/* The recorded calls, by the start of their name after "cuda" or "cu". Unlike callback ids,
 * prefixes also match the variants that a later CUDA adds. Calls that the probe makes itself must
 * not be listed, since their records look like the job's. */
static const char *const wanted[] = {
    /* Work for a stream. */
    "Launch", "Memcpy", "Memset", "MemPrefetch", "MemDiscard", "MemBatchDecompress", "EventRecord",
    "CtxRecordEvent", "GreenCtxRecordEvent", "StreamAddCallback", "StreamAttachMem",
    "StreamBatchMemOp", "StreamWriteValue", "SignalExternalSemaphores",
    /* Waits. */
    "DeviceSynchronize", "CtxSynchronize", "ThreadSynchronize", "StreamSynchronize",
    "EventSynchronize", "StreamWait", "CtxWaitEvent", "GreenCtxWaitEvent", "WaitExternalSemaphores",
    "DeviceFlushGPUDirect", "FlushGPUDirect",
    /* Graphs. */
    "GraphLaunch", "GraphInstantiate", "GraphUpload", "GraphExecUpdate", "GraphExecDestroy",
    "StreamBeginCapture", "StreamEndCapture",
    /* Memory. */
    "Malloc", "Free", "HostAlloc", "HostRegister", "HostUnregister", "MemAlloc", "MemFree",
    "MemHostAlloc", "MemHostRegister", "MemHostUnregister", "MemCreate", "MemRelease", "MemMap",
    "MemUnmap", "MemSetAccess", "MemPoolTrimTo", "ArrayCreate", "Array3DCreate", "ArrayDestroy",
    "MipmappedArrayCreate", "MipmappedArrayDestroy", "IpcOpenMemHandle", "IpcCloseMemHandle",
    /* Loading code. */
    "ModuleLoad", "ModuleUnload", "LibraryLoad", "LibraryUnload", "FuncLoad", "LinkAdd",
    "LinkComplete",
    /* Creating and destroying contexts, which is slow and waits for all work. */
    "CtxCreate", "CtxDestroy", "DeviceReset", "DevicePrimaryCtxReset"};

/* Marks a cache slot whose call is not recorded. */
static struct label left_out;

static bool is_wanted(const char *name)
{
    const char *rest = text_after(name, "cuda");

    if (!rest)
        rest = text_after(name, "cu");
    for (size_t i = 0; rest && i < ARRAY_LEN(wanted); i++) {
        if (text_after(rest, wanted[i]))
            return true;
    }
    return false;
}

static struct label *look_up(_Atomic(struct label *) *slot, CUpti_CallbackDomain domain,
                             CUpti_CallbackId id)
{
    const char *versioned = NULL;
    char name[128];

    if (cupti.callback_name(domain, id, &versioned) != CUPTI_SUCCESS || !versioned)
        versioned = "";
    /* CUDA 13 compiles <<<>>> to __cudaLaunchKernel. */
    text_copy(name, sizeof(name), versioned + strspn(versioned, "_"));
    text_remove_versions(name);
    if (is_wanted(name))
        return cupti_event_cache_name(slot, name);
    STORE_RELAXED(*slot, &left_out);
    return &left_out;
}

struct label *cuda_call_name(CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    static _Atomic(struct label *) names[2][CUPTI_CALLBACK_IDS];

    if (id >= CUPTI_CALLBACK_IDS)
        return NULL;
    _Atomic(struct label *) *slot = &names[domain == CUPTI_CB_DOMAIN_RUNTIME_API][id];
    struct label *name = cupti_event_cached_name(slot);

    if (!name)
        name = look_up(slot, domain, id);
    return name == &left_out ? NULL : name;
}

void cuda_calls_mute_others(CUpti_CallbackDomain domain)
{
    __typeof__(cupti.enable_driver_call) enable = cupti.enable_driver_call;
    const char *name;

    if (domain == CUPTI_CB_DOMAIN_RUNTIME_API)
        enable = cupti.enable_runtime_call;
    /* A failure costs only time, since these records are filtered out later anyway. */
    for (CUpti_CallbackId id = 1; enable && id < CUPTI_CALLBACK_IDS; id++) {
        if (!cuda_call_name(domain, id) && cupti.callback_name(domain, id, &name) == CUPTI_SUCCESS)
            enable(id, 0);
    }
}
