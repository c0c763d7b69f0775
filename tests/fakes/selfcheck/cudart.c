/* A stand-in for as much of the CUDA runtime as the self-check's cupti_work and nccl_work call, so
 * that the real workloads run on the stand-in CUPTI.
 *
 * Its GPU does one thing at a time, in the order of the calls, and a kernel lasts as many
 * nanoseconds as its first argument says. No workload calls it from two threads at once. */
#include <cuda_runtime_api.h>
#include <cupti_runtime_cbid.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "tests/fakes/gpu/rule.h"
#include "tests/fakes/gpu/standin.h"

#define CALL(name) record_call(CUPTI_RUNTIME_TRACE_CBID_##name, begin_call())

#define LEAST_KERNEL_NS 1000
#define STREAM 7

struct call {
    uint32_t correlation;
    int64_t start_ns;
};

struct CUevent_st {
    int64_t reached_ns;
};

static struct {
    const void *stub;
    const char *name;
} functions[8];
static size_t function_count;

/* There is one graph, which is also its own executable. */
static CUpti_ActivityKernel9 nodes[512];
static size_t node_count;
static bool is_capturing;

static struct CUevent_st events[16];
static size_t event_count;
static dim3 next_grid, next_block;
static int64_t idle_from_ns;

static struct call begin_call(void)
{
    cuInit(0);
    return (struct call){standin_correlation(), clock_now_ns()};
}

static cudaError_t record_call(CUpti_CallbackId id, struct call call)
{
    standin_call(CUPTI_ACTIVITY_KIND_RUNTIME, id, call.correlation, call.start_ns, clock_now_ns(),
                 cudaSuccess);
    return cudaSuccess;
}

static cudaError_t wait_in_call(CUpti_CallbackId id, int64_t until_ns)
{
    struct call call = begin_call();

    while (clock_now_ns() <= until_ns)
        usleep(100);
    return record_call(id, call);
}

/* The kernel's `end` holds its duration. As in real traces, its record precedes its call's. */
static void queue_kernel(CUpti_ActivityKernel9 kernel, struct call call)
{
    kernel.correlationId = call.correlation;
    kernel.start = MAX(idle_from_ns, clock_now_ns());
    kernel.end += kernel.start;
    idle_from_ns = (int64_t)kernel.end;
    standin_tool()->submit(&(union standin_record){.kernel = kernel});
}

static cudaError_t launch(CUpti_CallbackId id, const void *stub, dim3 grid, dim3 block, void **args)
{
    struct call call = begin_call();
    CUpti_ActivityKernel9 kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                    .end = MAX(*(long long *)args[0], LEAST_KERNEL_NS),
                                    .contextId = 1,
                                    .streamId = STREAM,
                                    .gridX = (int32_t)grid.x,
                                    .gridY = (int32_t)grid.y,
                                    .gridZ = (int32_t)grid.z,
                                    .blockX = (int32_t)block.x,
                                    .blockY = (int32_t)block.y,
                                    .blockZ = (int32_t)block.z};

    for (size_t i = 0; i < function_count; i++) {
        if (functions[i].stub == stub)
            kernel.name = functions[i].name;
    }
    rule(kernel.name, "a kernel was launched that was never registered");
    rule(block.x * block.y * block.z <= 1024, "a block has too many threads");
    if (is_capturing) {
        rule(node_count < ARRAY_LEN(nodes), "the graph has too many nodes");
        kernel.graphId = 1;
        kernel.graphNodeId = node_count + 1;
        nodes[node_count++] = kernel;
    } else {
        queue_kernel(kernel, call);
    }
    return record_call(id, call);
}

/* Only the code that nvcc generates calls these, so no C header has them.
 * Further arguments, which the stand-in has no use for, are left out. */
#define GENERATED(type, name, parameters) \
    type name parameters;                 \
    type name parameters

GENERATED(void **, __cudaRegisterFatBinary, (void))
{
    return NULL;
}

GENERATED(void, __cudaRegisterFatBinaryEnd, (void))
{
}

GENERATED(void, __cudaUnregisterFatBinary, (void))
{
}

GENERATED(void, __cudaRegisterFunction, (void **binary, const void *stub, const char *name))
{
    (void)binary;
    rule(function_count < ARRAY_LEN(functions), "there are too many kernels");
    functions[function_count].stub = stub;
    functions[function_count++].name = name;
}

GENERATED(unsigned, __cudaPushCallConfiguration, (dim3 grid, dim3 block))
{
    next_grid = grid;
    next_block = block;
    return 0;
}

GENERATED(cudaError_t, __cudaPopCallConfiguration, (dim3 * grid, dim3 *block))
{
    *grid = next_grid;
    *block = next_block;
    return cudaSuccess;
}

#if CUDART_VERSION >= 13000
GENERATED(cudaError_t, __cudaGetKernel, (const void **kernel, const void *stub))
{
    *kernel = stub;
    return cudaSuccess;
}

GENERATED(cudaError_t, __cudaLaunchKernel, (const void *stub, dim3 grid, dim3 block, void **args))
{
    return launch(CUPTI_RUNTIME_TRACE_CBID___cudaLaunchKernel_v13000, stub, grid, block, args);
}
#endif

/* The rest keep the header's parameters, most of which mean nothing to this GPU. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream)
{
    return launch(CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000, func, gridDim, blockDim, args);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    is_capturing = true;
    node_count = 0;
    return CALL(cudaStreamBeginCapture_v10000);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    is_capturing = false;
    return CALL(cudaStreamEndCapture_v10000);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *pCaptureStatus)
{
    *pCaptureStatus = is_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return CALL(cudaStreamIsCapturing_v10000);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    struct call call = begin_call();
    int64_t start_ns = MAX(idle_from_ns, clock_now_ns());

    for (size_t i = 0; i < node_count; i++)
        queue_kernel(nodes[i], call);
    /* CUPTI keeps either the nodes or this. */
    standin_tool()->submit(
        &(union standin_record){.graph = {.kind = CUPTI_ACTIVITY_KIND_GRAPH_TRACE,
                                          .correlationId = call.correlation,
                                          .start = start_ns,
                                          .end = idle_from_ns,
                                          .graphId = 1,
                                          .contextId = 1,
                                          .streamId = STREAM}});
    return record_call(CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000, call);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    rule(event_count < ARRAY_LEN(events), "there are too many events");
    *event = &events[event_count++];
    return CALL(cudaEventCreateWithFlags_v3020);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    event->reached_ns = idle_from_ns;
    return CALL(cudaEventRecord_v3020);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return wait_in_call(CUPTI_RUNTIME_TRACE_CBID_cudaEventSynchronize_v3020, event->reached_ns);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return wait_in_call(CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020, idle_from_ns);
}

cudaError_t cudaDeviceSynchronize(void)
{
    return wait_in_call(CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020, idle_from_ns);
}

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = 1;
    return CALL(cudaGetDeviceCount_v3020);
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    *free = *total = (size_t)80 << 30;
    return CALL(cudaMemGetInfo_v3020);
}

const char *cudaGetErrorString(cudaError_t error)
{
    return "the stand-in never fails";
}

/* These only leave their record. The workloads hand their results back unread. */
#define ONLY_RECORDED(name, version, parameters) \
    cudaError_t name parameters                  \
    {                                            \
        return CALL(name##_##version);           \
    }

cudaError_t cudaProfilerStart(void);
cudaError_t cudaProfilerStop(void);

/* clang-format off */
ONLY_RECORDED(cudaDeviceGetAttribute, v5000, (int *value, enum cudaDeviceAttr attr, int device))
ONLY_RECORDED(cudaEventDestroy, v3020, (cudaEvent_t event))
ONLY_RECORDED(cudaFree, v3020, (void *devPtr))
ONLY_RECORDED(cudaGetDevice, v3020, (int *device))
ONLY_RECORDED(cudaFuncGetAttributes, v3020, (struct cudaFuncAttributes *attr, const void *func))
ONLY_RECORDED(cudaGetLastError, v3020, (void))
ONLY_RECORDED(cudaGraphDestroy, v10000, (cudaGraph_t graph))
ONLY_RECORDED(cudaGraphExecDestroy, v10000, (cudaGraphExec_t graphExec))
ONLY_RECORDED(cudaGraphInstantiateWithFlags, v11040,
              (cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long flags))
ONLY_RECORDED(cudaMalloc, v3020, (void **devPtr, size_t size))
ONLY_RECORDED(cudaMemcpyAsync, v3020, (void *dst, const void *src, size_t count,
                                       enum cudaMemcpyKind kind, cudaStream_t stream))
ONLY_RECORDED(cudaMemsetAsync, v3020, (void *devPtr, int value, size_t count, cudaStream_t stream))
ONLY_RECORDED(cudaProfilerStart, v4000, (void))
ONLY_RECORDED(cudaProfilerStop, v4000, (void))
ONLY_RECORDED(cudaSetDevice, v3020, (int device))
ONLY_RECORDED(cudaStreamCreateWithFlags, v5000, (cudaStream_t *pStream, unsigned flags))
ONLY_RECORDED(cudaStreamGetPriority, v5050, (cudaStream_t hStream, int *priority))
ONLY_RECORDED(cudaStreamWaitEvent, v3020, (cudaStream_t stream, cudaEvent_t event, unsigned flags))
/* clang-format on */
