/* cupti_work SCENARIO [REPLAYS]: known work that shows which records CUPTI makes, and when it hands
 * them over. Prints what it did. */
#include <atomic>
#include <cupti_activity.h>
#include <pthread.h>

#include "selfcheck/workloads/work.h"

/* libcupti is not linked, since the tracer must find it unaided. */
#define CUPTI(name, ...)                                                         \
    require(FUNCTION(loaded_cupti(), name)(__VA_ARGS__) == CUPTI_SUCCESS, #name, \
            [] { return "CUPTI refused it"; })

/* Makes a call that the trace must show. */
#define WANTED(name, ...)                   \
    do {                                    \
        CUDA(name(__VA_ARGS__));            \
        FACT("call", "'name':'%s'", #name); \
    } while (0)

#define NUMBERS_PER_BLOCK 256
#define STEP_KERNELS 100
#define BUFFER_BYTES MIB

SPINNING_KERNEL(numbered)
SPINNING_KERNEL(brief)
SPINNING_KERNEL(by_graph)

static cudaStream_t stream;
static int replays;

static void *loaded_cupti(void)
{
    void *library = dlopen("libcupti.so.13", RTLD_LAZY | RTLD_NOLOAD);

    if (!library)
        library = dlopen("libcupti.so.12", RTLD_LAZY | RTLD_NOLOAD);
    require(library, "libcupti", [] { return "the tracer has not loaded it"; });
    return library;
}

static cudaEvent_t new_event(void)
{
    cudaEvent_t event;

    CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
}

/* The checks read the number from the kernel's grid and block. */
static void launch_numbered(int number, long long duration_ns)
{
    numbered<<<1 + number / NUMBERS_PER_BLOCK, 1 + number % NUMBERS_PER_BLOCK, 0, stream>>>(
        duration_ns);
    CUDA(cudaGetLastError());
}

static void launch_brief(void)
{
    brief<<<1, 1, 0, stream>>>(0);
}

static void *launch_half_a_step(void *step)
{
    for (int i = 0; i < STEP_KERNELS / 2; i++)
        launch_numbered(*(int *)step, NS_PER_MS);
    return NULL;
}

/* Half comes from another thread, as a backward pass does. CUPTI 13 keeps a buffer for each. */
static void launch_a_step(int *step)
{
    pthread_t thread;

    launch_half_a_step(step);
    errno = pthread_create(&thread, NULL, launch_half_a_step, step);
    require(!errno, "pthread_create", system_failure);
    pthread_join(thread, NULL);
}

/* A step waits only for the one before, so its kernels run after it has ended. */
static void steps(void)
{
    cudaEvent_t ends[2] = {new_event(), new_event()};

    for (int step = 0; step < 8; step++) {
        char name[32];

        snprintf(name, sizeof(name), "step %d", step);
        nvtxRangePushA(name);
        launch_a_step(&step);
        CUDA(cudaEventRecord(ends[step % 2], stream));
        if (step > 0)
            CUDA(cudaEventSynchronize(ends[(step - 1) % 2]));
        nvtxRangePop();
        FACT("step", "'number':%d,'kernels':%d", step, STEP_KERNELS);
    }
    finish();
}

static void mark_launch(int number)
{
    nvtxEventAttributes_t attributes = {};

    attributes.version = NVTX_VERSION;
    attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
    attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
    attributes.message.ascii = "launch";
    attributes.payloadType = NVTX_PAYLOAD_TYPE_INT64;
    attributes.payload.llValue = number;
    nvtxMarkEx(&attributes);
}

/* A kernel is always running, so CUPTI's current buffer is never complete, and 500 launches a
 * second are slow to fill it. Kernel N runs between the marks N and N + queued. */
static void busy(void)
{
    const int queued = 4;
    cudaEvent_t ends[queued];
    int number = 0;

    for (cudaEvent_t &end : ends)
        end = new_event();
    FACT("ready", "'queued':%d", queued);
    for (; !is_told_to_stop(); number++) {
        if (number >= queued)
            CUDA(cudaEventSynchronize(ends[number % queued]));
        mark_launch(number);
        launch_numbered(number, 2 * NS_PER_MS);
        CUDA(cudaEventRecord(ends[number % queued], stream));
    }
    finish();
    FACT("kernel", "'name':'numbered','count':%d", number);
}

/* Leaves the GPU idle, and with CUPTI 13 a buffer in a thread that has ended. */
static void idle(void)
{
    int step = 0;

    launch_a_step(&step);
    finish();
    FACT("kernel", "'name':'numbered','count':%d", STEP_KERNELS);
    FACT("ready", "'queued':%d", 0);
    while (!is_told_to_stop())
        sleep_ms(10);
}

static std::atomic<int> records_seen;

static void CUPTIAPI lend_buffer(uint8_t **buffer, size_t *size_bytes, size_t *max_records)
{
    *buffer = (uint8_t *)malloc(BUFFER_BYTES);
    *size_bytes = BUFFER_BYTES;
    *max_records = 0;
}

/* The buffer is not freed, since it may be one of the tracer's. */
static void CUPTIAPI count_records(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t valid_bytes)
{
    int saved_errno = errno;
    auto next = FUNCTION(loaded_cupti(), cuptiActivityGetNextRecord);

    for (CUpti_Activity *record = NULL; next(buffer, valid_bytes, &record) == CUPTI_SUCCESS;) {
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ||
            record->kind == CUPTI_ACTIVITY_KIND_RUNTIME ||
            record->kind == CUPTI_ACTIVITY_KIND_DRIVER ||
            record->kind == CUPTI_ACTIVITY_KIND_SYNCHRONIZATION)
            records_seen++;
    }
    errno = saved_errno;
}

static int records_of_one_launch(void)
{
    records_seen = 0;
    launch_brief();
    finish();
    CUPTI(cuptiActivityFlushAll, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    return records_seen;
}

/* CUPTI 13.0 cannot be asked which kinds are on, so this takes its buffers from the tracer and
 * counts what arrives. The tracer has ten seconds to turn them off. */
static int records_once_settled(void)
{
    CUPTI(cuptiActivityFlushAll, 0);
    CUPTI(cuptiActivityRegisterCallbacks, lend_buffer, count_records);
    for (int tries = 0; tries < 50 && records_of_one_launch() > 0; tries++)
        sleep_ms(200);
    return records_of_one_launch();
}

/* For --paused, with captures while it is busy. */
static void paused(void)
{
    time_launches("before", launch_brief);
    busy();

    int records = records_once_settled();

    time_launches("after", launch_brief);
    /* This shows that a record would have been counted. */
    CUPTI(cuptiActivityEnable, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    FACT("records", "'paused':%d,'enabled':%d", records, records_of_one_launch());
}

static void launches(void)
{
    time_launches("all", launch_brief);
}

/* Frameworks make these around every launch. */
static void make_idle_calls(void)
{
    cudaStreamCaptureStatus status;
    int value;

    CUDA(cudaSetDevice(0));
    CUDA(cudaGetDevice(&value));
    CUDA(cudaDeviceGetAttribute(&value, cudaDevAttrMultiProcessorCount, 0));
    CUDA(cudaStreamIsCapturing(stream, &status));
    CUDA(cudaStreamGetPriority(stream, &value));
    CUDA(cudaEventDestroy(new_event()));
    CUDA(cudaGetLastError());
}

static void calls(void)
{
    cudaEvent_t event = new_event();
    void *memory;

    make_idle_calls();
    WANTED(cudaMalloc, &memory, 2 * MIB);
    WANTED(cudaMemsetAsync, memory, 0, MIB, stream);
    WANTED(cudaMemcpyAsync, (char *)memory + MIB, memory, MIB, cudaMemcpyDeviceToDevice, stream);
    launch_brief();
    FACT("kernel", "'name':'brief','count':%d,'launcher':'runtime'", 1);
    CUDA(cudaEventRecord(event, stream));
    WANTED(cudaStreamWaitEvent, new_stream(), event, 0);
    WANTED(cudaEventSynchronize, event);
    WANTED(cudaStreamSynchronize, stream);
    WANTED(cudaDeviceSynchronize);
    WANTED(cudaFree, memory);
    make_idle_calls();
}

static void enqueue_nodes(int nodes, long long duration_ns)
{
    for (int i = 0; i < nodes; i++)
        by_graph<<<1, 1, 0, stream>>>(duration_ns);
}

static void graph(void)
{
    const int nodes = 4;

    replay(stream, replays, [] { enqueue_nodes(nodes, NS_PER_MS); });
    launch_brief();
    finish();
    FACT("graph", "'replays':%d,'nodes':%d,'node_ns':%lld", replays, nodes, NS_PER_MS);
    FACT("kernel", "'name':'brief','count':%d", 1);
}

/* For --capture-range cudaProfilerApi. Each window begins with CUPTI's records off, launches at
 * once, and replays a graph that was made while they were off. */
static void windows(void)
{
    const int count = 2, nodes = 4;
    cudaGraphExec_t executable = instantiate(stream, [] { enqueue_nodes(nodes, NS_PER_MS); });

    for (int number = 0; number < count; number++) {
        sleep_ms(number ? WINDOW_GAP_MS : 0);
        launch_brief();
        finish();
        /* So that an error in the clocks cannot move that kernel into the window. */
        sleep_ms(10);

        long long start_ns = raw_ns();
        CUDA(cudaProfilerStart());
        long long took_ns = raw_ns() - start_ns;

        launch_numbered(number, NS_PER_MS);
        CUDA(cudaGraphLaunch(executable, stream));
        CUDA(cudaProfilerStop());
        finish();
        FACT("window", "'start_took_ns':%lld,'nodes':%d", took_ns, nodes);
    }
    FACT("kernel", "'name':'numbered','count':%d,'launcher':'runtime'", count);
    FACT("kernel", "'name':'by_graph','count':%d,'launcher':'graph'", count * nodes);
}

static void tell_free_memory(void)
{
    size_t free_bytes, total_bytes;

    CUDA(cudaMemGetInfo(&free_bytes, &total_bytes));
    FACT("free", "'bytes':%zu", free_bytes);
}

/* CUPTI 13.0.85 was reported not to reuse its buffers on the GPU for a graph's kernels, and to give
 * them no times once its pool is used up. A buffer serves 100,000 kernels and the pool has 250.
 * With a pool of 8 that comes within a million. */
static void long_graph(void)
{
    const int nodes = 500;
    cudaGraphExec_t executable = instantiate(stream, [] { enqueue_nodes(nodes, 0); });

    for (int number = 0; number < replays; number++) {
        CUDA(cudaGraphLaunch(executable, stream));
        CUDA(cudaStreamSynchronize(stream));
        sleep_ms(1);
        if (number == replays / 10 || number == replays - 1)
            tell_free_memory();
    }
    FACT("graph", "'replays':%d,'nodes':%d", replays, nodes);
}

/* This must come after the tracer has loaded CUPTI, and before there is a context. */
static void shrink_pool(void)
{
    size_t buffers = 8, size_bytes = sizeof(buffers);
    int count;

    CUDA(cudaGetDeviceCount(&count));
    CUPTI(cuptiActivitySetAttribute, CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT, &size_bytes,
          &buffers);
}

static const scenario scenarios[] = {
    {"steps", steps},           {"busy", busy},       {"paused", paused},
    {"launches", launches},     {"calls", calls},     {"graph", graph},
    {"long-graph", long_graph}, {"windows", windows}, {"idle", idle},
};

int main(int argc, char **argv)
{
    replays = argc > 2 ? atoi(argv[2]) : 1;
    for (const scenario &known : scenarios) {
        if (argc > 1 && !strcmp(argv[1], known.name)) {
            if (known.run == long_graph)
                shrink_pool();
            CUDA(cudaSetDevice(0));
            stream = new_stream();
            known.run();
            return EXIT_SUCCESS;
        }
    }
    fprintf(stderr, "usage: cupti_work SCENARIO [REPLAYS]    (clustertrace-selfcheck runs this)\n");
    return 2;
}
