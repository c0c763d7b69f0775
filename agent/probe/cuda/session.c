/* Starts CUPTI when the job starts CUDA. CUPTI is never finalised, because that races with the
 * job's threads. */
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <dlfcn.h>

#include "agent/probe/capture.h"
#include "agent/probe/cuda/calls.h"
#include "agent/probe/cuda/delivery.h"
#include "agent/probe/cuda/driver.h"
#include "agent/probe/cuda/flusher.h"
#include "agent/probe/cuda/launch.h"
#include "agent/probe/cuda/library.h"
#include "agent/probe/cuda/results.h"
#include "agent/probe/cuda/unified.h"
#include "agent/probe/recorder.h"
#include "base/array.h"
#include "base/buffer.h"
#include "base/clock.h"

/* CUPTI_CB_DOMAIN_STATE and CUPTI_CBID_STATE_FATAL_ERROR, which early CUDA 12 headers lack. The
 * callback's data starts with a CUptiResult. */
#define DOMAIN_STATE ((CUpti_CallbackDomain)6)
#define STATE_FATAL_ERROR 1

/* A trace is still useful without any of these. */
static const struct {
    CUpti_ActivityKind kind;
    const char *what;
} further_kinds[] = {
    {CUPTI_ACTIVITY_KIND_DEVICE, "device UUIDs"},
    {CUPTI_ACTIVITY_KIND_MEMCPY, "copies"},
    {CUPTI_ACTIVITY_KIND_MEMCPY2, "peer copies"},
    {CUPTI_ACTIVITY_KIND_MEMSET, "memsets"},
    {CUPTI_ACTIVITY_KIND_RUNTIME, "runtime calls"},
    /* NCCL and Triton launch their kernels without the runtime. */
    {CUPTI_ACTIVITY_KIND_DRIVER, "driver calls"},
    {CUPTI_ACTIVITY_KIND_CONTEXT, "contexts"},
    {CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, "synchronisation"},
    {CUPTI_ACTIVITY_KIND_MEMORY2, "allocations"},
    {CUPTI_ACTIVITY_KIND_OVERHEAD, "CUPTI's overhead"},
};

/* The runtime's need not go through the driver's, and a second start or stop does nothing. */
static const struct {
    CUpti_CallbackDomain domain;
    CUpti_CallbackId id;
    void (*act)(void);
} profiler_calls[] = {
    {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStart_v4000, capture_start},
    {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStop_v4000, capture_stop},
    {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuProfilerStart, capture_start},
    {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuProfilerStop, capture_stop},
};

static void watch_profiler_calls(CUpti_SubscriberHandle subscriber)
{
    struct error err;
    int rc = 0;

    for (size_t i = 0; i < ARRAY_LEN(profiler_calls) && rc == 0; i++)
        rc = cupti_result_check(
            cupti.enable_callback(1, subscriber, profiler_calls[i].domain, profiler_calls[i].id),
            "cuptiEnableCallback", &err);
    if (rc < 0)
        recorder_note("cudaProfilerStart may not start the recording: %s", err.message);
}

static bool take_profiler_call(CUpti_CallbackDomain domain, CUpti_CallbackId id)
{
    for (size_t i = 0; i < ARRAY_LEN(profiler_calls); i++) {
        if (profiler_calls[i].domain == domain && profiler_calls[i].id == id) {
            profiler_calls[i].act();
            return true;
        }
    }
    return false;
}

static uint64_t CUPTIAPI read_clock(void)
{
    return (uint64_t)clock_now_ns();
}

static void on_fatal_error(CUptiResult result)
{
    struct error err;

    /* CUPTI finalises itself after this, and another call would start it again. */
    cupti_flusher_abandon();
    if (cupti_result_check(result, "it", &err) < 0)
        recorder_note("GPU events are missing: CUPTI stopped during the run: %s", err.message);
}

static void on_driver_ready(void)
{
    static atomic_flag called = ATOMIC_FLAG_INIT;

    /* Relaxed: a second caller reads nothing that the first one writes. */
    if (atomic_flag_test_and_set_explicit(&called, memory_order_relaxed) ||
        cupti_flusher_is_abandoned())
        return;
    cupti_unified_start();
    cupti_flusher_driver_is_ready();
}

static void CUPTIAPI on_callback(void *unused, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                 const void *data)
{
    (void)unused;
    if (capture_gate.choice.by_cuda_profiler && take_profiler_call(domain, id))
        return;
    /* Of the driver's other calls only launches are enabled. Each reports its entry and its exit.
     */
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
        cuda_launch_remember(((const CUpti_CallbackData *)data)->correlationId);
        return;
    }
    int saved_errno = errno;

    if (!cuda_driver_borrow())
        return;
    if (domain == DOMAIN_STATE && id == STATE_FATAL_ERROR)
        on_fatal_error(*(const CUptiResult *)data);
    if (domain == CUPTI_CB_DOMAIN_RESOURCE)
        on_driver_ready();
    /* A reset destroys the device memory in which the last records wait. */
    if (domain == CUPTI_CB_DOMAIN_RUNTIME_API &&
        id == CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020 &&
        ((const CUpti_CallbackData *)data)->callbackSite == CUPTI_API_ENTER)
        cupti_flusher_force();
    errno = saved_errno;
}

static int enable_kernels(CUpti_SubscriberHandle subscriber, struct error *err)
{
    /* The default id is part of pthread_self(), while the other sources use gettid(). */
    int rc = cupti_result_check(cupti.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM),
                                "cuptiSetThreadIdType", err);

    if (rc == 0)
        rc = cupti_result_check(cupti.set_clock(read_clock),
                                "cuptiActivityRegisterTimestampCallback", err);
    if (rc == 0)
        rc = cupti_delivery_start(err);
    if (rc == 0)
        rc = cupti_result_check(
            cupti.enable_callback(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API,
                                  CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020),
            "cuptiEnableCallback", err);
    /* The other kind of kernel record would make the job's kernels run one at a time. */
    if (rc == 0)
        rc = cupti_result_check(cupti.enable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL),
                                "cuptiActivityEnable", err);
    return rc;
}

static void enable_further_kinds(void)
{
    struct buffer refused = {0};
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(further_kinds); i++) {
        CUptiResult result = cupti.enable(further_kinds[i].kind);

        if (cupti_result_check(result, "cuptiActivityEnable", &err) < 0)
            buffer_printf(&refused, "%s%s", refused.size ? ", " : "", further_kinds[i].what);
    }
    if (refused.size)
        recorder_note("GPU events are missing (%s): %s", buffer_string(&refused), err.message);
    buffer_free(&refused);
}

/* Nothing promises the first callback to a client that subscribed inside cuInit. The second comes
 * before any managed memory exists. */
static void await_driver(CUpti_SubscriberHandle subscriber)
{
    CUptiResult first = cupti.enable_callback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE,
                                              CUPTI_CBID_RESOURCE_CU_INIT_FINISHED);
    CUptiResult second = cupti.enable_callback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE,
                                               CUPTI_CBID_RESOURCE_CONTEXT_CREATED);
    struct error err;

    if (first != CUPTI_SUCCESS && cupti_result_check(second, "cuptiEnableCallback", &err) < 0)
        recorder_note("GPU events are missing (unified memory): %s", err.message);
}

static int start(struct error *err)
{
    CUpti_SubscriberHandle subscriber = NULL;
    int rc = cuda_driver_attach(err);

    if (rc == 0)
        rc = cupti_library_load(err);
    /* Subscribing is also how CUPTI's clients keep out of each other's way. It comes first, since
     * they all share one clock. */
    if (rc == 0)
        rc = cupti_result_check(cupti.subscribe(&subscriber, on_callback, NULL), "cuptiSubscribe",
                                err);
    if (rc < 0)
        return rc;
    rc = enable_kernels(subscriber, err);
    if (rc < 0) {
        cupti.unsubscribe(subscriber);
        return rc;
    }
    enable_further_kinds();
    cuda_calls_mute();
    await_driver(subscriber);
    /* A version without this callback refuses it. */
    cupti.enable_callback(1, subscriber, DOMAIN_STATE, STATE_FATAL_ERROR);
    if (capture_gate.choice.by_cuda_profiler)
        watch_profiler_calls(subscriber);
    cuda_launch_start(subscriber);
    cupti_flusher_start();
    return 0;
}

/* The driver calls this inside the first cuInit, where no CUDA function may be called. It always
 * reports success, so that the job runs on whatever becomes of the trace. */
PROBE_EXPORT int InitializeInjection(void)
{
    static atomic_flag called = ATOMIC_FLAG_INIT;
    int saved_errno = errno;
    struct error err;

    /* Relaxed: a second caller reads nothing that the first one writes. */
    if (!recorder_wants("cuda") || atomic_flag_test_and_set_explicit(&called, memory_order_relaxed))
        return 1;
    if (start(&err) < 0)
        recorder_note("no GPU events: %s", err.message);
    /* The job must not find our failed look-ups in its own dlerror(). */
    dlerror();
    errno = saved_errno;
    return 1;
}
