/* The entry point of the CUDA source. The driver loads the probe through CUDA_INJECTION64_PATH when
 * the job initialises CUDA. This file then starts CUPTI, and handles its callbacks. */
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <dlfcn.h>

#include "agent/probe/capture.h"
#include "agent/probe/cuda/flusher.h"
#include "agent/probe/cuda/launch.h"
#include "agent/probe/cuda/libraries/driver.h"
#include "agent/probe/cuda/libraries/error_text.h"
#include "agent/probe/cuda/libraries/library.h"
#include "agent/probe/cuda/libraries/subscription.h"
#include "agent/probe/cuda/tracing.h"
#include "base/array.h"

/* CUpti_CallbackIdState and CUpti_StateData, which early CUDA 12 headers lack. */
enum state_callback {
    STATE_FATAL_ERROR = 1,
    STATE_ERROR,
    STATE_WARNING,
};

struct state_data {
    CUptiResult result;
    const char *message; /* may be NULL */
};

/* CUPTI may repeat a warning at every launch. */
#define MOST_WARNINGS 5

/* The calls for --capture-range cudaProfilerApi. Both APIs are watched, since the runtime's calls
 * need not go through the driver's, and a second start or stop does nothing. Recording starts as
 * the call returns and stops as it is entered, as in NVIDIA's own sample. */
static const struct {
    CUpti_CallbackDomain domain;
    CUpti_CallbackId id;
    bool starts;
} profiler_calls[] = {
    {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStart_v4000, true},
    {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaProfilerStop_v4000, false},
    {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuProfilerStart, true},
    {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuProfilerStop, false},
};

static void watch_profiler_calls(void)
{
    struct error err;
    int rc = 0;

    for (size_t i = 0; i < ARRAY_LEN(profiler_calls) && rc == 0; i++)
        rc = cupti_subscription_listen(profiler_calls[i].domain, profiler_calls[i].id, &err);
    if (rc < 0)
        recorder_note("cudaProfilerStart may not start the recording: %s", err.message);
}

static bool take_profiler_call(CUpti_CallbackDomain domain, CUpti_CallbackId id,
                               const CUpti_CallbackData *call)
{
    for (size_t i = 0; i < ARRAY_LEN(profiler_calls); i++) {
        if (profiler_calls[i].domain != domain || profiler_calls[i].id != id)
            continue;
        if (profiler_calls[i].starts && call->callbackSite == CUPTI_API_EXIT)
            capture_start();
        if (!profiler_calls[i].starts && call->callbackSite == CUPTI_API_ENTER)
            capture_stop();
        return true;
    }
    return false;
}

static void on_state(CUpti_CallbackId id, const struct state_data *state)
{
    static _Atomic unsigned warnings;
    const char *message = state->message ? state->message : "no details";
    struct error err = {.message = "run the job again"};

    if (id == STATE_FATAL_ERROR) {
        /* CUPTI shuts itself down after this, and any further call would start it again. */
        cupti_tracing_abandon();
        cupti_result_check(state->result, "it", &err);
        recorder_note("GPU events are missing: CUPTI stopped during the run (%.300s): %s", message,
                      err.message);
    } else if (warnings < MOST_WARNINGS && warnings++ < MOST_WARNINGS) {
        recorder_note("GPU events may be missing: CUPTI warns: %.300s (code %d)", message,
                      (int)state->result);
    }
}

static void on_driver_ready(void)
{
    static atomic_flag called = ATOMIC_FLAG_INIT;

    /* Relaxed: a second caller reads nothing that the first one writes. */
    if (atomic_flag_test_and_set_explicit(&called, memory_order_relaxed))
        return;
    cupti_tracing_driver_is_ready();
    cupti_flusher_driver_is_ready();
}

static void on_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data)
{
    const CUpti_CallbackData *call = data;

    if (capture_gate.config.by_cuda_profiler && take_profiler_call(domain, id, call))
        return;
    /* The only other driver callbacks that the probe enables are kernel launches. */
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API) {
        cuda_launch_remember(call->correlationId);
        return;
    }
    KEEP_ERRNO;

    if (!cuda_driver_borrow())
        return;
    if (domain == CUPTI_DOMAIN_STATE)
        on_state(id, data);
    if (domain == CUPTI_CB_DOMAIN_RESOURCE)
        on_driver_ready();
    /* cudaDeviceReset is about to destroy the GPU memory that holds the last records. */
    if (domain == CUPTI_CB_DOMAIN_RUNTIME_API && call->callbackSite == CUPTI_API_ENTER)
        cupti_tracing_fetch_all();
}

/* Asks to be called once the driver has initialised. CU_INIT_FINISHED is not guaranteed for a
 * client that subscribed inside cuInit, so the first context serves as a fallback. It comes before
 * any managed memory exists. */
static void await_driver(void)
{
    struct error err;
    int first = cupti_subscription_listen(CUPTI_CB_DOMAIN_RESOURCE,
                                          CUPTI_CBID_RESOURCE_CU_INIT_FINISHED, &err);
    int second = cupti_subscription_listen(CUPTI_CB_DOMAIN_RESOURCE,
                                           CUPTI_CBID_RESOURCE_CONTEXT_CREATED, &err);

    if (first < 0 && second < 0)
        recorder_note("GPU events are missing (unified memory): %s", err.message);
}

static int start(struct error *err)
{
    int rc = cuda_driver_attach(err);

    if (rc == 0)
        rc = cupti_library_load(err);
    /* Subscribe first: if another tool is using CUPTI, its clock and buffers must not be
     * touched. */
    if (rc == 0)
        rc = cupti_subscription_start(on_callback, err);
    if (rc < 0)
        return rc;
    rc = cupti_subscription_listen(CUPTI_CB_DOMAIN_RUNTIME_API,
                                   CUPTI_RUNTIME_TRACE_CBID_cudaDeviceReset_v3020, err);
    if (rc == 0)
        rc = cupti_tracing_start(err);
    if (rc < 0) {
        cupti_subscription_cancel();
        return rc;
    }
    await_driver();
    /* Errors are ignored, since older versions lack these callbacks. */
    for (CUpti_CallbackId id = STATE_FATAL_ERROR; id <= STATE_WARNING; id++)
        cupti_subscription_listen(CUPTI_DOMAIN_STATE, id, err);
    if (capture_gate.config.by_cuda_profiler)
        watch_profiler_calls();
    cuda_launch_start();
    cupti_flusher_start();
    return 0;
}

/* The driver calls this inside the first cuInit, where no CUDA function may be called. It always
 * reports success, so that the job runs even if it cannot be traced. */
PROBE_EXPORT int InitializeInjection(void)
{
    static atomic_flag called = ATOMIC_FLAG_INIT;
    KEEP_ERRNO;
    struct error err;

    /* Relaxed: a second caller reads nothing that the first one writes. */
    if (!recorder_wants("cuda") || atomic_flag_test_and_set_explicit(&called, memory_order_relaxed))
        return 1;
    if (start(&err) < 0)
        recorder_note("no GPU events: %s", err.message);
    /* The job must not find our failed look-ups in its own dlerror(). */
    dlerror();
    return 1;
}
