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

/* In `members`, single quotes stand for JSON's double ones. */
#define FACT(kind, members, ...)                                                      \
    do {                                                                              \
        char line[1024];                                                              \
        snprintf(line, sizeof(line), "{'fact':'" kind "'," members "}", __VA_ARGS__); \
        print_fact(line);                                                             \
    } while (0)

#define CUDA(call) require(cudaSuccess == (last_result = (call)), #call, cuda_failure)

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

/* Captures what `enqueue` puts on the stream, launches that `times` times and waits. */
template <typename Enqueue> static void replay(cudaStream_t stream, int times, Enqueue enqueue)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;

    CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
    enqueue();
    CUDA(cudaStreamEndCapture(stream, &graph));
    CUDA(cudaGraphInstantiateWithFlags(&executable, graph, 0));
    for (int i = 0; i < times; i++)
        CUDA(cudaGraphLaunch(executable, stream));
    CUDA(cudaStreamSynchronize(stream));
    /* NCCL does not destroy a communicator while a graph refers to it. */
    CUDA(cudaGraphExecDestroy(executable));
    CUDA(cudaGraphDestroy(graph));
}

#endif
