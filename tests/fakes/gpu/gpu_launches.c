/* gpu_launches before|after|never: when to start watching launches, relative to cuInit. Prints what
 * cuda_launch_take() gives at each step. With "wrapping" the ids pass 2^32. */
#include <cupti_driver_cbid.h>
#include <pthread.h>

#include "agent/probe/cuda/launch.h"
#include "tests/fakes/gpu/rule.h"
#include "tests/fakes/gpu/standin.h"

#define DRIVER(name) CUPTI_DRIVER_TRACE_CBID_##name

int InitializeInjection(void);

static void call(CUpti_CallbackId id, uint32_t correlation)
{
    uint64_t now_ns = standin_tool()->now_ns();

    standin_call(CUPTI_ACTIVITY_KIND_DRIVER, id, correlation, now_ns, now_ns, 0);
}

static void take(void)
{
    printf("%lld ", (long long)cuda_launch_take());
}

static void *launch_elsewhere(void *unused)
{
    (void)unused;
    take();
    call(DRIVER(cuLaunchKernel), 17);
    take();
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t thread;

    rule(argc == 2, "usage: gpu_launches before|after|never|wrapping");
    if (strcmp(argv[1], "before") == 0)
        cuda_launch_watch();
    /* This program's copy of the probe takes the place of the one that the driver would load. */
    unsetenv("CUDA_INJECTION64_PATH");
    InitializeInjection();
    cuInit(0);
    if (strcmp(argv[1], "after") == 0)
        cuda_launch_watch();
    if (strcmp(argv[1], "wrapping") == 0) {
        cuda_launch_watch();
        call(DRIVER(cuLaunchKernel), UINT32_MAX);
        take();
        call(DRIVER(cuLaunchKernel), 1);
        take();
        return 0;
    }

    call(DRIVER(cuLaunchKernel), 11);
    take();
    take();
    call(DRIVER(cuLaunchKernel_ptsz), 12);
    take();
    call(DRIVER(cuLaunchKernel), 13);
    call(DRIVER(cuLaunchKernelEx), 14);
    call(DRIVER(cuMemAlloc_v2), 15);
    take();
    call(DRIVER(cuLaunchKernelEx_ptsz), 16);
    rule(pthread_create(&thread, NULL, launch_elsewhere, NULL) == 0, "no thread");
    pthread_join(thread, NULL);
    take();
    return 0;
}
