#include "examples/train/device.h"

#include <cuda_runtime.h>

#include "examples/train/fail.h"

static const int block_threads = 128;

static void check(cudaError_t status, const char *what)
{
    if (status != cudaSuccess)
        fail("%s: %s; --device cpu trains without the GPU", what, cudaGetErrorString(status));
}

static struct network *allocate(void)
{
    struct network *net = NULL;
    check(cudaMalloc(&net, sizeof(*net)), "cudaMalloc");
    return net;
}

static void release(struct network *net)
{
    check(cudaFree(net), "cudaFree");
}

/* Copies and kernels share the default stream, which keeps them in order. */
static void copy(void *to, const void *from, size_t size_bytes)
{
    check(cudaMemcpy(to, from, size_bytes, cudaMemcpyDefault), "cudaMemcpy");
}

#define DEFINE(name, elements)                                                        \
    __global__ void name(struct network *net)                                         \
    {                                                                                 \
        int i = blockIdx.x * blockDim.x + threadIdx.x;                                \
        if (i < elements)                                                             \
            name##_at(net, i);                                                        \
    }                                                                                 \
    static void launch_##name(struct network *net)                                    \
    {                                                                                 \
        name<<<(elements + block_threads - 1) / block_threads, block_threads>>>(net); \
        check(cudaGetLastError(), #name);                                             \
    }
NETWORK_KERNELS(DEFINE)

#define LIST(name, elements) launch_##name,
static const struct device gpu = {allocate, release, copy, NETWORK_KERNELS(LIST)};

const struct device *device_open_gpu(int index, const char **reason)
{
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaSuccess)
        status = count > 0 ? cudaSetDevice(index % count) : cudaErrorNoDevice;

    /* Loading a kernel shows whether the build has code that this GPU and driver can run. */
    cudaFuncAttributes attributes;
    if (status == cudaSuccess)
        status = cudaFuncGetAttributes(&attributes, forward_hidden);
    if (status == cudaSuccess)
        return &gpu;

    /* The runtime's own words call a missing driver too old. */
    int driver_version = 0;
    cudaDriverGetVersion(&driver_version);
    *reason = driver_version ? cudaGetErrorString(status) : "no CUDA driver is installed";
    return NULL;
}
