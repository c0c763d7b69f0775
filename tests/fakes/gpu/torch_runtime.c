/* Preloaded, this answers the few calls to the CUDA runtime by which PyTorch decides that there is
 * a GPU to profile. So the real Kineto runs on the stand-in CUPTI. */
#include <cupti_runtime_cbid.h>

#include "tests/fakes/gpu/standin.h"

int cudaGetDeviceCount(int *count);
int cudaDeviceSynchronize(void);
void launch_kernel(const char *name);

int cudaGetDeviceCount(int *count)
{
    *count = 1;
    return cuInit(0);
}

int cudaDeviceSynchronize(void)
{
    return 0;
}

/* For the script. The name must last. */
void launch_kernel(const char *name)
{
    uint32_t correlation = standin_correlation();
    uint64_t call_ns = standin_tool()->now_ns(), start_ns = standin_tool()->now_ns();

    standin_tool()->submit(
        &(union standin_record){.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                           .name = name,
                                           .start = start_ns,
                                           .end = standin_tool()->now_ns(),
                                           .correlationId = correlation,
                                           .contextId = 1,
                                           .streamId = 7}});
    standin_call(CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000,
                 correlation, call_ns, start_ns, 0);
}
