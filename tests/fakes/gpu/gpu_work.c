/* gpu_work SCENARIO [LIBRARY...]: loads the libraries, starts CUDA, feeds the stand-in GPU known
 * work and prints "done". It exits with GPU_WORK_STATUS, or 0. tests/probe/test_gpu.py has the
 * answers.
 */
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "tests/fakes/gpu/rule.h"
#include "tests/fakes/gpu/standin.h"

#define RUNTIME(name) CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_##name
#define DRIVER(name) CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_DRIVER_TRACE_CBID_##name

#define STREAM 7
#define CALL_NS 1000

/* A call, and the time from its end on, in which its work runs. */
struct launch {
    uint32_t correlation;
    uint64_t call_ns;
    uint64_t work_ns;
};

static void cause(enum standin_event event)
{
    standin_tool()->cause(event);
}

static void submit(union standin_record record)
{
    standin_tool()->submit(&record);
}

/* Lets the time pass first, so that no record lies in the future or overlaps the next launch's. */
static struct launch take_time(uint64_t work_duration_ns)
{
    uint64_t start_ns = standin_tool()->now_ns();
    int64_t until_ns = clock_now_ns() + CALL_NS + (int64_t)work_duration_ns;

    while (clock_now_ns() <= until_ns)
        continue;
    return (struct launch){standin_correlation(), start_ns, start_ns + CALL_NS};
}

static struct launch call(CUpti_ActivityKind kind, CUpti_CallbackId id, uint64_t work_duration_ns)
{
    struct launch launch = take_time(work_duration_ns);

    standin_call(kind, id, launch.correlation, launch.call_ns, launch.work_ns, 0);
    return launch;
}

static union standin_record kernel_of(struct launch launch, const char *name, uint64_t duration_ns)
{
    return (union standin_record){.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                             .name = name,
                                             .start = launch.work_ns,
                                             .end = launch.work_ns + duration_ns,
                                             .correlationId = launch.correlation,
                                             .contextId = 1,
                                             .streamId = STREAM,
                                             .gridX = 1,
                                             .gridY = 1,
                                             .gridZ = 1,
                                             .blockX = 32,
                                             .blockY = 1,
                                             .blockZ = 1}};
}

/* A kernel's record comes before its call's. */
static void run_kernel(const char *name)
{
    struct launch launch = take_time(1000);

    submit(kernel_of(launch, name, 1000));
    standin_call(RUNTIME(cudaLaunchKernel_v7000), launch.correlation, launch.call_ns,
                 launch.work_ns, 0);
}

/* While it runs, only a forced flush gets at the records that share its buffer. */
static void start_kernel(const char *name)
{
    union standin_record record = kernel_of(take_time(1000), name, 0);

    record.kernel.end = 0;
    submit(record);
}

static void launch_through_both_layers(void)
{
    struct launch launch = take_time(20000);
    union standin_record record = kernel_of(launch, "_Z5saxpyifPfS_", 20000);

    record.kernel.gridX = INT32_MAX;
    record.kernel.gridY = 65535;
    record.kernel.gridZ = 3;
    record.kernel.blockX = 128;
    record.kernel.blockY = 4;
    record.kernel.blockZ = 2;
    record.kernel.registersPerThread = 40;
    record.kernel.staticSharedMemory = 1024;
    record.kernel.dynamicSharedMemory = 512;
    submit(record);
    standin_call(DRIVER(cuLaunchKernel), launch.correlation, launch.call_ns + 100,
                 launch.work_ns - 100, 0);
    standin_call(RUNTIME(cudaLaunchKernel_v7000), launch.correlation, launch.call_ns,
                 launch.work_ns, 0);
}

/* Two kernels of 30 us on two streams, which overlap for 20 us. */
static void launch_graph(void)
{
    struct launch launch = call(RUNTIME(cudaGraphLaunch_v10000), 40000);

    submit(kernel_of(launch, "_ZN2nn6reduceIfLi256EEEvPT_", 30000));
    launch.work_ns += 10000;
    union standin_record second = kernel_of(launch, "plain_c_kernel", 30000);
    second.kernel.streamId = STREAM + 1;
    submit(second);
}

static void kernels(void)
{
    launch_through_both_layers();
    launch_graph();
    submit(kernel_of(call(DRIVER(cuLaunchKernelEx), 5000), NULL, 5000));
}

static void copy(uint32_t device, uint8_t kind, uint8_t src_kind, uint8_t dst_kind, uint64_t bytes)
{
    struct launch launch = call(RUNTIME(cudaMemcpyAsync_v3020), 2000);

    submit((union standin_record){.copy = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY,
                                           .copyKind = kind,
                                           .srcKind = src_kind,
                                           .dstKind = dst_kind,
                                           .bytes = bytes,
                                           .start = launch.work_ns,
                                           .end = launch.work_ns + 2000,
                                           .deviceId = device,
                                           .contextId = device + 1,
                                           .streamId = STREAM,
                                           .correlationId = launch.correlation}});
}

static void copy_to_peer(void)
{
    struct launch launch = call(RUNTIME(cudaMemcpyPeerAsync_v4000), 2000);

    submit((union standin_record){.peer = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY2,
                                           .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP,
                                           .srcKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
                                           .dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
                                           .bytes = UINT64_C(5) << 30,
                                           .start = launch.work_ns,
                                           .end = launch.work_ns + 2000,
                                           .deviceId = 1,
                                           .contextId = 2,
                                           .streamId = STREAM,
                                           .srcDeviceId = 1,
                                           .srcContextId = 2,
                                           .dstDeviceId = 0,
                                           .dstContextId = 1,
                                           .correlationId = launch.correlation}});
}

static void fill(void)
{
    struct launch launch = call(RUNTIME(cudaMemsetAsync_v3020), 2000);

    submit((union standin_record){.fill = {.kind = CUPTI_ACTIVITY_KIND_MEMSET,
                                           .memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
                                           .bytes = 777,
                                           .start = launch.work_ns,
                                           .end = launch.work_ns + 2000,
                                           .deviceId = 1,
                                           .contextId = 2,
                                           .streamId = STREAM + 2,
                                           .correlationId = launch.correlation}});
}

#define COPY_KINDS(direction, src, dst)                                       \
    CUPTI_ACTIVITY_MEMCPY_KIND_##direction, CUPTI_ACTIVITY_MEMORY_KIND_##src, \
        CUPTI_ACTIVITY_MEMORY_KIND_##dst

static void copies(void)
{
    copy(0, COPY_KINDS(HTOD, PAGEABLE, DEVICE), 1000);
    copy(1, COPY_KINDS(DTOH, DEVICE, PINNED), 2000);
    copy(STANDIN_MIG_DEVICE, COPY_KINDS(DTOD, DEVICE, MANAGED), 3000);
    copy(STANDIN_DEVICES, COPY_KINDS(HTOA, PINNED, ARRAY), 4000);
    copy(0, 200, 201, 202, 5000);
    copy_to_peer();
    fill();
}

static void *allocate_through_driver(void *unused)
{
    (void)unused;
    call(DRIVER(cuMemAlloc_v2), 0);
    printf("%ld\n", syscall(SYS_gettid));
    return NULL;
}

static void calls(void)
{
    struct launch launch = take_time(0);
    pthread_t thread;

    standin_call(RUNTIME(cudaMalloc_v3020), launch.correlation, launch.call_ns, launch.work_ns, 2);
    call(RUNTIME(cudaStreamGetCaptureInfo_v2_ptsz_v11030), 0);
    call(RUNTIME(cudaStreamSynchronize_ptsz_v7000), 0);
    call(RUNTIME(cudaGetLastError_v3020), 0);
    call(DRIVER(cuCtxGetCurrent), 0);
    call(CUPTI_ACTIVITY_KIND_RUNTIME, 50000, 0);
    rule(pthread_create(&thread, NULL, allocate_through_driver, NULL) == 0, "no thread");
    pthread_join(thread, NULL);
}

static void *launch_many(void *name)
{
    for (int i = 0; i < 10000; i++)
        run_kernel(name);
    return NULL;
}

/* Fills many buffers. */
static void many(void)
{
    char names[][8] = {"first", "second", "third", "fourth"};
    pthread_t threads[ARRAY_LEN(names)];

    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        rule(pthread_create(&threads[i], NULL, launch_many, names[i]) == 0, "no thread");
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        pthread_join(threads[i], NULL);
}

static void names(void)
{
    static char name[20001];

    for (int i = 0; i < 200; i++) {
        snprintf(name, sizeof(name), "kernel_%d", i);
        run_kernel(name);
    }
    memset(name, 'k', sizeof(name) - 1);
    run_kernel(name);
}

/* Loses nine records. */
static void losses(void)
{
    union standin_record record = kernel_of(take_time(0), "untimed", 0);

    run_kernel("before");
    record.kernel.end = record.kernel.start - 1;
    submit(record);
    record.kernel.start = record.kernel.end = 0;
    submit(record);
    cause(STANDIN_TEAR);
    run_kernel("after");
    start_kernel("endless");
    for (int i = 0; i < 5; i++)
        cause(STANDIN_DROP);
}

static void drop_only(void)
{
    cause(STANDIN_AWAIT_FLUSH);
    cause(STANDIN_DROP);
}

static void wrong_clock(void)
{
    struct launch launch = {.work_ns = time(NULL) * NS_PER_S};

    run_kernel("before");
    submit(kernel_of(launch, "unix_time", 1000));
    submit(kernel_of(launch, "unix_time", 1000));
}

static void long_kernel(void)
{
    start_kernel("long");
    cause(STANDIN_AWAIT_FLUSH);
    cause(STANDIN_FINISH);
}

static void killed(void)
{
    run_kernel("before");
    cause(STANDIN_AWAIT_FLUSH);
    raise(SIGKILL);
}

static void forks(void)
{
    int status;

    start_kernel("long");
    run_kernel("before");
    pid_t child = fork();
    if (child == 0) {
        cause(STANDIN_RESET);
        exit(0);
    }
    rule(waitpid(child, &status, 0) == child && status == 0, "the child failed");
    cause(STANDIN_FINISH);
    run_kernel("after");
}

static void reset(void)
{
    /* By the second flush the probe has made its own calls to the driver, which leave records. */
    cause(STANDIN_AWAIT_FLUSH);
    cause(STANDIN_AWAIT_FLUSH);
    start_kernel("endless");
    run_kernel("before");
    cause(STANDIN_RESET);
    run_kernel("after");
}

/* The signal kills the process if any other thread will take it. */
static void signals(void)
{
    sigset_t set;
    int number;

    cause(STANDIN_AWAIT_FLUSH);
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigset_t before;
    pthread_sigmask(SIG_BLOCK, &set, &before);
    rule(!sigismember(&before, SIGUSR1), "cuInit left a signal blocked");
    kill(getpid(), SIGUSR1);
    cause(STANDIN_AWAIT_FLUSH);
    sigwait(&set, &number);
}

static void interrupt_with(enum standin_event event)
{
    run_kernel("before");
    cause(STANDIN_AWAIT_FLUSH);
    cause(event);
}

static void fatal_error(void)
{
    interrupt_with(STANDIN_FATAL_ERROR);
}

static void takeover(void)
{
    interrupt_with(STANDIN_TAKEOVER);
}

static void stuck(void)
{
    interrupt_with(STANDIN_STUCK_FLUSHES);
}

static void which_cupti(void)
{
    Dl_info library;

    rule(dladdr(standin_tool(), &library), "dladdr failed");
    puts(library.dli_fname);
}

static void profiled(void)
{
    run_kernel("before");
    call(RUNTIME(cudaProfilerStart_v4000), 0);
    run_kernel("inside");
    struct launch queued = call(RUNTIME(cudaLaunchKernel_v7000), 0);

    call(RUNTIME(cudaProfilerStop_v4000), 0);
    queued.work_ns = take_time(1000).work_ns;
    submit(kernel_of(queued, "launched inside", 1000));
    run_kernel("between");
    call(DRIVER(cuProfilerStart), 0);
    run_kernel("inside again");
    call(DRIVER(cuProfilerStop), 0);
    run_kernel("after");
}

static const struct {
    const char *name;
    void (*run)(void);
} scenarios[] = {
#define SCENARIO(function) #function, function
    {SCENARIO(kernels)},   {SCENARIO(copies)},      {SCENARIO(calls)},
    {SCENARIO(many)},      {SCENARIO(names)},       {SCENARIO(losses)},
    {SCENARIO(drop_only)}, {SCENARIO(wrong_clock)}, {SCENARIO(long_kernel)},
    {SCENARIO(killed)},    {SCENARIO(forks)},       {SCENARIO(reset)},
    {SCENARIO(signals)},   {SCENARIO(fatal_error)}, {SCENARIO(takeover)},
    {SCENARIO(stuck)},     {SCENARIO(which_cupti)}, {SCENARIO(profiled)},
};

int main(int argc, char **argv)
{
    const char *status = getenv("GPU_WORK_STATUS");

    for (int i = 2; i < argc; i++)
        rule(dlopen(argv[i], RTLD_NOW | RTLD_LOCAL), "cannot load a library");
    for (size_t i = 0; argc > 1 && i < ARRAY_LEN(scenarios); i++) {
        if (strcmp(argv[1], scenarios[i].name) == 0) {
            cuInit(0);
            scenarios[i].run();
            puts("done");
            return status ? (int)strtol(status, NULL, 10) : 0;
        }
    }
    fputs("usage: gpu_work SCENARIO [LIBRARY...]\n", stderr);
    return 2;
}
