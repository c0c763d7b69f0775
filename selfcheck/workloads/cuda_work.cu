/* cuda_work SCENARIO [ARGUMENT]: does known work on the GPU, and prints what it did. */
#include <cuda.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "selfcheck/workloads/work.h"

/* Outlasts any exit that does not wait for it, yet frees the GPU if nothing kills it. */
#define ENDLESS_MS 20000

/* The driver is not linked, so that this program starts on a host without one. */
#define DRIVER(name, ...)                                                                     \
    require(FUNCTION(open_library("libcuda.so.1"), name)(__VA_ARGS__) == CUDA_SUCCESS, #name, \
            [] { return "the driver refused it"; })

static const char *argument = "";

SPINNING_KERNEL(blocker)
SPINNING_KERNEL(timed)
SPINNING_KERNEL(bracketed)
SPINNING_KERNEL(overlapping)
SPINNING_KERNEL(endless)
SPINNING_KERNEL(by_driver)
SPINNING_KERNEL(by_graph)
SPINNING_KERNEL(by_thread)
SPINNING_KERNEL(earlier)
SPINNING_KERNEL(later)

extern "C" __global__ void empty(void)
{
}

namespace check
{
template <typename T> __global__ void increment(T *values, size_t count)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        values[i] += 1;
}
} // namespace check

#define INCREMENT_NAME "void check::increment<int>(int*, unsigned long)"

struct uuid_text {
    char text[40];
};

static cudaDeviceProp properties_of(int device)
{
    cudaDeviceProp properties;

    CUDA(cudaGetDeviceProperties(&properties, device));
    return properties;
}

/* Without the GPU- or MIG- in front. */
static uuid_text uuid_of(int device)
{
    cudaUUID_t uuid = properties_of(device).uuid;
    uuid_text out;

    for (int i = 0, size = 0; i < 16; i++)
        size += snprintf(out.text + size, sizeof(out.text) - size, "%s%02x",
                         i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "", (unsigned char)uuid.bytes[i]);
    return out;
}

static void tell_kernels(const char *name, int count, dim3 grid, dim3 block, const char *launcher)
{
    FACT("kernel",
         "'name':'%s','count':%d,'grid':[%u,%u,%u],'block':[%u,%u,%u],'launcher':'%s','thread':%ld",
         name, count, grid.x, grid.y, grid.z, block.x, block.y, block.z, launcher,
         syscall(SYS_gettid));
}

#define RUN_BATCH(kernel) run_batch(kernel, #kernel)

static void run_batch(void (*kernel)(long long), const char *name)
{
    const int count = 10;

    for (int i = 0; i < count; i++)
        kernel<<<1, 32>>>(1000);
    finish();
    tell_kernels(name, count, 1, 32, "runtime");
}

static void devices(void)
{
    int driver = 0, count = 0;

    cudaDriverGetVersion(&driver);
    if (!driver)
        skip("this host has no NVIDIA driver");
    cudaError_t result = cudaGetDeviceCount(&count);
    if (result != cudaSuccess)
        skip(cudaGetErrorString(result));
    for (int device = 0; device < count; device++)
        FACT("device", "'name':'%s','uuid':'%s','driver':%d", properties_of(device).name,
             uuid_of(device).text, driver);
}

static void launch_by_runtime(void)
{
    const dim3 grid(5, 3, 2), block(32, 4, 2);
    const int count = 100;

    for (int i = 0; i < count; i++)
        check::increment<int><<<grid, block>>>(nullptr, 0);
    tell_kernels(INCREMENT_NAME, count, grid, block, "runtime");
}

static void launch_by_driver(void)
{
    const int count = 20;
    long long duration_ns = 1000;
    void *parameters[] = {&duration_ns};
    cudaFunction_t function;

    CUDA(cudaGetFuncBySymbol(&function, (const void *)by_driver));
    for (int i = 0; i < count; i++)
        DRIVER(cuLaunchKernel, function, 7, 1, 1, 64, 1, 1, 0, NULL, parameters, NULL);
    tell_kernels("by_driver", count, 7, 64, "driver");
}

static void launch_by_graph(void)
{
    const int nodes = 3, replays = 50;
    cudaStream_t stream = new_stream();

    replay(stream, replays, [&] {
        for (int i = 0; i < nodes; i++)
            by_graph<<<2, 96, 0, stream>>>(1000);
    });
    tell_kernels("by_graph", nodes * replays, 2, 96, "graph");
}

static void *launch_by_thread(void *)
{
    RUN_BATCH(by_thread);
    return NULL;
}

static void tell_cupti_files(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char mapping[768];

    require(maps, "/proc/self/maps", system_failure);
    while (fgets(mapping, sizeof(mapping), maps)) {
        mapping[strcspn(mapping, "\n'\"\\")] = '\0';
        if (strstr(mapping, "/libcupti"))
            FACT("cupti", "'path':'%s'", strchr(mapping, '/'));
    }
    fclose(maps);
}

static void kernels(void)
{
    pthread_t thread;

    nvtxRangePushA("launches");
    launch_by_runtime();
    launch_by_driver();
    launch_by_graph();
    errno = pthread_create(&thread, NULL, launch_by_thread, NULL);
    require(!errno, "pthread_create", system_failure);
    pthread_join(thread, NULL);
    finish();
    nvtxRangePop();
    tell_cupti_files();
}

/* The blocker keeps the stream busy while the rest is queued, so that no launch latency lies
 * between the events. */
template <typename Enqueue> static long long time_by_events(cudaStream_t stream, Enqueue enqueue)
{
    cudaEvent_t start, end;
    float elapsed_ms;

    CUDA(cudaEventCreate(&start));
    CUDA(cudaEventCreate(&end));
    blocker<<<1, 1, 0, stream>>>(20 * NS_PER_MS);
    CUDA(cudaEventRecord(start, stream));
    enqueue();
    CUDA(cudaEventRecord(end, stream));
    finish();
    CUDA(cudaEventElapsedTime(&elapsed_ms, start, end));
    return (long long)((double)elapsed_ms * NS_PER_MS);
}

/* These marks tie the timeline's time to this program's clock. */
static void mark_anchors(void)
{
    for (int i = 0; i < 10; i++) {
        long long before_ns = raw_ns();
        nvtxMarkA("anchor");
        long long after_ns = raw_ns();
        FACT("anchor", "'before_ns':%lld,'after_ns':%lld", before_ns, after_ns);
    }
}

/* The argument is for how many seconds. */
static void timing(void)
{
    cudaStream_t stream = new_stream();

    load(timed);
    for (long long duration_ms = 1; duration_ms <= 64; duration_ms *= 4) {
        long long events_ns =
            time_by_events(stream, [&] { timed<<<1, 1, 0, stream>>>(duration_ms * NS_PER_MS); });
        FACT("timed", "'name':'timed','events_ns':%lld", events_ns);
    }
    mark_anchors();
    for (int i = 0; i < 10 * atoi(argument); i++) {
        long long before_ns = raw_ns();
        bracketed<<<1, 1, 0, stream>>>(100000);
        finish();
        long long after_ns = raw_ns();
        FACT("bracket", "'before_ns':%lld,'after_ns':%lld", before_ns, after_ns);
        sleep_ms(100);
    }
}

static void streams(void)
{
    const long long duration_ns = 100 * NS_PER_MS;
    cudaStream_t first = new_stream(), second = new_stream();

    load(overlapping);
    overlapping<<<1, 1, 0, first>>>(duration_ns);
    overlapping<<<1, 1, 0, second>>>(duration_ns);
    CUDA(cudaStreamSynchronize(first));
    finish();
    FACT("overlap", "'duration_ns':%lld", duration_ns);
    FACT("sync", "'call':'%s'", "cudaStreamSynchronize");
    FACT("sync", "'call':'%s'", "cudaDeviceSynchronize");
}

static void copy(const char *name, void *to, const char *dst, const void *from, const char *src,
                 size_t size_bytes)
{
    CUDA(cudaMemcpy(to, from, size_bytes, cudaMemcpyDefault));
    finish();
    FACT("copy", "'name':'Memcpy %s','bytes':%zu,'src':'%s','dst':'%s'", name, size_bytes, src,
         dst);
}

static void time_a_copy(char *device, const char *uuid, const char *pinned, size_t size_bytes)
{
    cudaStream_t stream = new_stream();
    long long events_ns = time_by_events(stream, [&] {
        CUDA(cudaMemcpyAsync(device, pinned, size_bytes, cudaMemcpyHostToDevice, stream));
    });

    FACT("copy",
         "'name':'Memcpy HtoD (Pinned -> Device)','bytes':%zu,'src':'host','dst':'%s',"
         "'events_ns':%lld",
         size_bytes, uuid, events_ns);
}

static void copies(void)
{
    const size_t large_bytes = 128 * MIB, small_bytes = 6 * MIB, set_bytes = 5 * MIB + 512;
    const uuid_text uuid = uuid_of(0);
    char *large = device_memory(large_bytes), *small = device_memory(small_bytes);
    char *pageable = (char *)calloc(1, small_bytes), *pinned;

    require(pageable, "calloc", system_failure);
    CUDA(cudaMallocHost(&pinned, large_bytes));
    copy("HtoD (Pageable -> Device)", large, uuid.text, pageable, "host", 1 * MIB);
    copy("DtoH (Device -> Pageable)", pageable, "host", large, uuid.text, 2 * MIB);
    copy("HtoD (Pinned -> Device)", large, uuid.text, pinned, "host", 3 * MIB);
    copy("DtoH (Device -> Pinned)", pinned, "host", large, uuid.text, 4 * MIB);
    copy("DtoD (Device -> Device)", small, uuid.text, large, uuid.text, 5 * MIB);
    time_a_copy(large, uuid.text, pinned, large_bytes);
    CUDA(cudaMemset(small, 1, set_bytes));
    finish();
    FACT("memset", "'bytes':%zu", set_bytes);
    CUDA(cudaFree(large));
    CUDA(cudaFree(small));
    FACT("allocation", "'bytes':%zu", large_bytes);
    FACT("allocation", "'bytes':%zu", small_bytes);
    free(pageable);
}

/* Allocates as PyTorch's expandable segments do. */
static void mapped(void)
{
    CUmemAllocationProp properties = {};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    size_t unit_bytes;

    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    DRIVER(cuMemGetAllocationGranularity, &unit_bytes, &properties,
           CU_MEM_ALLOC_GRANULARITY_MINIMUM);

    const size_t size_bytes = 11 * unit_bytes;
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

    DRIVER(cuMemAddressReserve, &address, size_bytes, 0, 0, 0);
    DRIVER(cuMemCreate, &handle, size_bytes, &properties, 0);
    DRIVER(cuMemMap, address, size_bytes, 0, handle, 0);
    DRIVER(cuMemSetAccess, address, size_bytes, &access, 1);
    CUDA(cudaMemset((void *)address, 1, size_bytes));
    finish();
    DRIVER(cuMemUnmap, address, size_bytes);
    DRIVER(cuMemRelease, handle);
    DRIVER(cuMemAddressFree, address, size_bytes);
    FACT("allocation", "'bytes':%zu", size_bytes);
}

static void managed(void)
{
    const size_t size_bytes = 16 * MIB, count = size_bytes / sizeof(int);
    int on_demand = 0, *values;
    size_t sum = 0;

    CUDA(cudaDeviceGetAttribute(&on_demand, cudaDevAttrConcurrentManagedAccess, 0));
    if (!on_demand)
        skip("this GPU does not migrate pages on demand");
    CUDA(cudaMallocManaged(&values, size_bytes));
    memset(values, 0, size_bytes);
    check::increment<int><<<64, 256>>>(values, count);
    finish();
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    require(sum == count, "managed memory", [] { return "the kernel's result is wrong"; });
    tell_kernels(INCREMENT_NAME, 1, 64, 256, "runtime");
    FACT("managed", "'bytes':%zu", size_bytes);
    /* The driver hands its counters over from a thread of its own. */
    sleep_ms(500);
}

/* For --capture-range cudaProfilerApi. */
static void managed_in_windows(void)
{
    for (int number = 0; number < 2; number++) {
        sleep_ms(number ? WINDOW_GAP_MS : 0);
        CUDA(cudaProfilerStart());
        managed();
        CUDA(cudaProfilerStop());
    }
}

static void copy_to_peer(int dst, char *to, int src, const char *from, size_t size_bytes, int count,
                         bool direct)
{
    for (int i = 0; i < count; i++) {
        CUDA(cudaMemcpyPeer(to, dst, from, src, size_bytes));
        finish();
        sleep_ms(50);
    }
    FACT("peer", "'src':'%s','dst':'%s','bytes':%zu,'direct':%d", uuid_of(src).text,
         uuid_of(dst).text, size_bytes * count, direct);
}

static void peers(void)
{
    const size_t size_bytes = 64 * MIB;
    char *memory[2];
    int direct = 0;

    for (int device = 0; device < 2; device++) {
        CUDA(cudaSetDevice(device));
        memory[device] = device_memory(size_bytes);
    }
    /* Until peer access is on, the driver stages the copy through the host. */
    copy_to_peer(1, memory[1], 0, memory[0], size_bytes / 4, 2, false);
    CUDA(cudaDeviceCanAccessPeer(&direct, 0, 1));
    for (int device = 0; direct && device < 2; device++) {
        CUDA(cudaSetDevice(device));
        CUDA(cudaDeviceEnablePeerAccess(1 - device, 0));
    }
    copy_to_peer(0, memory[0], 1, memory[1], size_bytes, 60, direct);
}

static void brief(void)
{
    RUN_BATCH(earlier);
}

static void leave_running(void)
{
    RUN_BATCH(earlier);
    endless<<<1, 1>>>(ENDLESS_MS * NS_PER_MS);
    CUDA(cudaGetLastError());
    FACT("endless", "'duration_ns':%lld,'launched_ns':%lld", ENDLESS_MS * NS_PER_MS, raw_ns());
}

static void killed(void)
{
    RUN_BATCH(earlier);
    sleep_ms(1000);
    RUN_BATCH(later);
    endless<<<1, 1>>>(ENDLESS_MS * NS_PER_MS);
    sleep_ms(1000);
    raise(SIGKILL);
}

static void reset(void)
{
    RUN_BATCH(earlier);
    CUDA(cudaDeviceReset());
    RUN_BATCH(later);
}

static void forks(void)
{
    int status;

    RUN_BATCH(earlier);
    pid_t child = fork();
    /* exit() rather than _exit(), to run the handlers that the child has inherited. */
    if (child == 0)
        exit(EXIT_SUCCESS);
    require(child > 0 && waitpid(child, &status, 0) == child, "fork", system_failure);
    require(status == 0, "the forked child", [] { return "it did not exit cleanly"; });
    RUN_BATCH(later);
}

static void ignore_callback(void *, int, unsigned, const void *)
{
}

/* Subscribes to the libcupti that the argument names before CUDA starts, as a profiler would. */
static void rival(void)
{
    auto subscribe = (int (*)(void **, decltype(&ignore_callback), void *))find_symbol(
        open_library(argument), "cuptiSubscribe");
    void *subscriber;

    FACT("rival", "'result':%d", subscribe(&subscriber, ignore_callback, NULL));
    RUN_BATCH(earlier);
}

static void launches(void)
{
    int count = time_launches("all", [] { empty<<<1, 1>>>(); });

    tell_kernels("empty", count, 1, 1, "runtime");
}

static const scenario scenarios[] = {
    {"kernels", kernels}, {"timing", timing},
    {"streams", streams}, {"copies", copies},
    {"managed", managed}, {"peers", peers},
    {"brief", brief},     {"exit", leave_running},
    {"killed", killed},   {"reset", reset},
    {"fork", forks},      {"launches", launches},
    {"mapped", mapped},   {"managed-windows", managed_in_windows},
};

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";

    argument = argc > 2 ? argv[2] : "";
    /* These two must come before CUDA starts. */
    if (!strcmp(name, "devices") || !strcmp(name, "rival")) {
        (!strcmp(name, "rival") ? rival : devices)();
        return EXIT_SUCCESS;
    }
    for (const scenario &known : scenarios) {
        if (!strcmp(name, known.name)) {
            /* The call that starts CUDA has begun before any tool can record it. */
            CUDA(cudaSetDevice(0));
            known.run();
            return EXIT_SUCCESS;
        }
    }
    fprintf(stderr, "usage: cuda_work SCENARIO [ARGUMENT]    (clustertrace-selfcheck runs this)\n");
    return 2;
}
