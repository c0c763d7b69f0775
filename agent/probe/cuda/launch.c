#include "agent/probe/cuda/launch.h"

#include <cupti_driver_cbid.h>
#include <pthread.h>

#include "agent/probe/cuda/correlation.h"
#include "agent/probe/cuda/libraries/subscription.h"
#include "agent/probe/cuda/tracing.h"
#include "agent/probe/recorder.h"
#include "base/array.h"

static const CUpti_CallbackId launches[] = {
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz,
};

static struct {
    /* Sequentially consistent, so that the thread that sets the second flag sees the first. */
    atomic_bool wanted, started;
    pthread_once_t enabled;
} watch = {.enabled = PTHREAD_ONCE_INIT};

static PROBE_THREAD_LOCAL uint32_t last_launch;

static void enable_callbacks(void)
{
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(launches); i++) {
        if (cupti_subscription_listen(CUPTI_CB_DOMAIN_DRIVER_API, launches[i], &err) < 0) {
            recorder_note("NCCL operations are not matched to their kernels: %s", err.message);
            return;
        }
    }
}

static void enable_if_due(void)
{
    if (atomic_load(&watch.wanted) && atomic_load(&watch.started) && cupti_tracing_is_alive())
        pthread_once(&watch.enabled, enable_callbacks);
}

void cuda_launch_watch(void)
{
    KEEP_ERRNO;

    atomic_store(&watch.wanted, true);
    enable_if_due();
}

int64_t cuda_launch_take(void)
{
    int64_t correlation = correlation_widen(last_launch, 0);

    last_launch = 0;
    return correlation;
}

void cuda_launch_start(void)
{
    atomic_store(&watch.started, true);
    enable_if_due();
}

void cuda_launch_remember(uint32_t correlation)
{
    last_launch = correlation;
}
