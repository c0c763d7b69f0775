/* What the compiled workloads share. Each prints what it did as facts, one JSON object to a line,
 * and the checks compare the trace with them. */
#ifndef SELFCHECK_WORKLOADS_WORK_H
#define SELFCHECK_WORKLOADS_WORK_H

#include <cuda_runtime.h>
#include <dlfcn.h>
#include <errno.h>
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define NS_PER_MS 1000000LL

#define EXIT_SKIPPED 77

/* Within this time after a window has closed, the tracer turns CUPTI's records off. */
#define WINDOW_GAP_MS 1500

/* Their header is a package of its own, which many installations lack. */
extern "C" cudaError_t cudaProfilerStart(void);
extern "C" cudaError_t cudaProfilerStop(void);

/* In `members`, single quotes stand for JSON's double ones. */
#define FACT(kind, members, ...)                                                      \
    do {                                                                              \
        char line[1024];                                                              \
        snprintf(line, sizeof(line), "{'fact':'" kind "'," members "}", __VA_ARGS__); \
        print_fact(line);                                                             \
    } while (0)

#define CUDA(call) require(cudaSuccess == (last_result = (call)), #call, cuda_failure)

/* A function of an open library, with the type that its header declares. */
#define FUNCTION(library, name) ((decltype(&name))find_symbol(library, #name))

static inline __device__ long long gpu_ns(void)
{
    long long now_ns;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now_ns));
    return now_ns;
}

/* Each use has a kernel of its own, so that the trace tells them apart by name. */
#define SPINNING_KERNEL(name)                                               \
    extern "C" __global__ void name(long long duration_ns)                  \
    {                                                                       \
        for (long long end_ns = gpu_ns() + duration_ns; gpu_ns() < end_ns;) \
            continue;                                                       \
    }

struct scenario {
    const char *name;
    void (*run)(void);
};

static thread_local cudaError_t last_result;

static inline const char *cuda_failure(void)
{
    return cudaGetErrorString(last_result);
}

static inline void require(bool holds, const char *what, const char *(*why)(void))
{
    if (holds)
        return;
    fprintf(stderr, "error: %s: %s\n", what, why());
    exit(EXIT_FAILURE);
}

static inline const char *system_failure(void)
{
    return strerror(errno);
}

static inline const char *loader_failure(void)
{
    return dlerror();
}

/* Flushes, so that a fact survives SIGKILL and is not repeated by a forked child. */
static inline void print_fact(char *line)
{
    for (char *quote = strchr(line, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    puts(line);
    fflush(stdout);
}

/* For what this machine cannot do, traced or not. */
static inline void skip(const char *why)
{
    fprintf(stderr, "%s\n", why);
    exit(EXIT_SKIPPED);
}

static inline void *open_library(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);

    require(library, "dlopen", loader_failure);
    return library;
}

static inline void *find_symbol(void *library, const char *name)
{
    void *symbol = dlsym(library, name);

    require(symbol, "dlsym", loader_failure);
    return symbol;
}

static inline long long raw_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

static inline void sleep_ms(int duration_ms)
{
    usleep(duration_ms * 1000);
}

/* The self-check makes this file once it has done what it does while the workload runs. */
static inline bool is_told_to_stop(void)
{
    return access("stop", F_OK) == 0;
}

static inline void finish(void)
{
    CUDA(cudaGetLastError());
    CUDA(cudaDeviceSynchronize());
}

/* A kernel's first launch loads it, which may wait for those that run. */
template <typename Kernel> static void load(Kernel kernel)
{
    cudaFuncAttributes attributes;

    CUDA(cudaFuncGetAttributes(&attributes, kernel));
}

static inline cudaStream_t new_stream(void)
{
    cudaStream_t stream;

    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static inline char *device_memory(size_t size_bytes)
{
    char *memory;

    CUDA(cudaMalloc(&memory, size_bytes));
    return memory;
}

/* Tells the time of one `launch` in each of several rounds. Returns how many it has made. */
template <typename Launch> static int time_launches(const char *phase, Launch launch)
{
    const int rounds = 5, count = 10000;

    for (int round = 0; round < rounds; round++) {
        long long start_ns = raw_ns();

        for (int i = 0; i < count; i++)
            launch();
        finish();
        FACT("round", "'phase':'%s','launch_ns':%lld", phase, (raw_ns() - start_ns) / count);
    }
    return rounds * count;
}

/* Captures what `enqueue` puts on the stream. */
template <typename Enqueue> static cudaGraphExec_t instantiate(cudaStream_t stream, Enqueue enqueue)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;

    CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    enqueue();
    CUDA(cudaStreamEndCapture(stream, &graph));
    CUDA(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    CUDA(cudaGraphDestroy(graph));
    return executable;
}

/* Launches such a graph `times` times and waits. */
template <typename Enqueue> static void replay(cudaStream_t stream, int times, Enqueue enqueue)
{
    cudaGraphExec_t executable = instantiate(stream, enqueue);

    for (int i = 0; i < times; i++)
        CUDA(cudaGraphLaunch(executable, stream));
    CUDA(cudaStreamSynchronize(stream));
    /* NCCL does not destroy a communicator while a graph refers to it. */
    CUDA(cudaGraphExecDestroy(executable));
}

#endif
