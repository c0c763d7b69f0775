/* gpu_transfers SCENARIO: feeds the stand-in GPU known transfers, waits and allocations, and prints
 * "done". tests/probe/test_gpu_transfers.py has the answers. Device d has context d + 1. */
#include <cupti_runtime_cbid.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "tests/fakes/gpu/rule.h"
#include "tests/fakes/gpu/standin.h"

#define RUNTIME(name) CUPTI_RUNTIME_TRACE_CBID_##name
#define DIRECTION(name) CUPTI_ACTIVITY_MEMCPY_KIND_##name
#define MEMORY(name) CUPTI_ACTIVITY_MEMORY_KIND_##name
#define COUNTER(name) CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##name
#define CAUSE(name) CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_##name
#define ACCESS(name) CUPTI_ACTIVITY_UNIFIED_MEMORY_ACCESS_TYPE_##name
#define SYNC(name) CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_##name

#define MB 1000000
#define STREAM 7
#define NO_STREAM UINT32_MAX

/* A unified-memory record's id for the host is unspecified, so it may well be a device's. */
#define HOST_ID 2

/* Each scenario's records lie in the past, within this time from the origin. */
#define SPAN_US 5000

static uint64_t origin_ns;

/* In microseconds from the origin. */
struct span {
    int from, to;
};

#define SPAN(from, to) ((struct span){from, to})

static uint64_t at(int time_us)
{
    return origin_ns + time_us * NS_PER_US;
}

static void submit(union standin_record record)
{
    standin_tool()->submit(&record);
}

/* A call in the microsecond before the given time. */
static uint32_t call(CUpti_CallbackId id, int time_us)
{
    uint32_t correlation = standin_correlation();

    standin_call(CUPTI_ACTIVITY_KIND_RUNTIME, id, correlation, at(time_us - 1), at(time_us), 0);
    return correlation;
}

static void create_context(uint32_t device)
{
    submit((union standin_record){.context = {.kind = CUPTI_ACTIVITY_KIND_CONTEXT,
                                              .contextId = device + 1,
                                              .deviceId = device}});
}

#define WORK(device, stream, span, correlation)                            \
    .deviceId = (device), .contextId = (device) + 1, .streamId = (stream), \
    .start = at((span).from), .end = at((span).to), .correlationId = (correlation)

static union standin_record kernel_of(const char *name, uint32_t device, uint32_t stream,
                                      struct span span, uint32_t correlation)
{
    return (union standin_record){.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                             .name = name,
                                             WORK(device, stream, span, correlation)}};
}

static void kernel(const char *name, uint32_t device, uint32_t stream, struct span span)
{
    submit(kernel_of(name, device, stream, span, call(RUNTIME(cudaLaunchKernel_v7000), span.from)));
}

/* `host` is the kind of memory at the host's end. */
static union standin_record copy_of(uint8_t direction, uint8_t host, uint32_t device,
                                    uint64_t bytes, struct span span, uint32_t correlation)
{
    return (union standin_record){
        .copy = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY,
                 .copyKind = direction,
                 .srcKind = direction == DIRECTION(HTOD) ? host : MEMORY(DEVICE),
                 .dstKind = direction == DIRECTION(DTOH) ? host : MEMORY(DEVICE),
                 .bytes = bytes,
                 WORK(device, STREAM, span, correlation)}};
}

static void copy(uint8_t direction, uint8_t host, uint32_t device, uint64_t bytes, struct span span)
{
    submit(copy_of(direction, host, device, bytes, span,
                   call(RUNTIME(cudaMemcpyAsync_v3020), span.from)));
}

static union standin_record peer_copy_of(uint32_t src, uint32_t dst, uint64_t bytes,
                                         struct span span, uint32_t correlation)
{
    return (union standin_record){.peer = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY2,
                                           .copyKind = DIRECTION(PTOP),
                                           .srcKind = MEMORY(DEVICE),
                                           .dstKind = MEMORY(DEVICE),
                                           .bytes = bytes,
                                           .srcDeviceId = src,
                                           .srcContextId = src + 1,
                                           .dstDeviceId = dst,
                                           .dstContextId = dst + 1,
                                           WORK(src, STREAM, span, correlation)}};
}

static void peer_copy(uint32_t src, uint32_t dst, uint32_t stream, uint64_t bytes, struct span span)
{
    union standin_record record =
        peer_copy_of(src, dst, bytes, span, call(RUNTIME(cudaMemcpyPeerAsync_v4000), span.from));

    record.peer.streamId = stream;
    submit(record);
}

/* The first two overlap, and take 150 us together. */
static void peers(void)
{
    peer_copy(0, 1, STREAM, 10 * MB, SPAN(100, 200));
    peer_copy(0, 1, STREAM + 1, 20 * MB, SPAN(150, 250));
    peer_copy(1, 0, STREAM, 5 * MB, SPAN(300, 400));
}

/* One copy from device 0 to device 1 through the host, then two that only look like one. */
static void staged(void)
{
    uint32_t correlation = call(RUNTIME(cudaMemcpyPeerAsync_v4000), 100);

    submit(copy_of(DIRECTION(HTOD), MEMORY(PINNED), 1, 2 * MB, SPAN(200, 300), correlation));
    submit(copy_of(DIRECTION(DTOH), MEMORY(PINNED), 0, 2 * MB, SPAN(100, 200), correlation));
    copy(DIRECTION(DTOH), MEMORY(PINNED), 0, 3 * MB, SPAN(400, 500));
    copy(DIRECTION(HTOD), MEMORY(PINNED), 1, 3 * MB, SPAN(500, 600));
}

/* Each piece comes back while the next goes out. */
static void staged_in_pieces(void)
{
    uint32_t id = call(RUNTIME(cudaMemcpyPeerAsync_v4000), 100);

    for (int from = 100; from <= 300; from += 100) {
        submit(copy_of(DIRECTION(DTOH), MEMORY(PINNED), 0, 2 * MB, SPAN(from, from + 100), id));
        submit(
            copy_of(DIRECTION(HTOD), MEMORY(PINNED), 1, 2 * MB, SPAN(from + 100, from + 200), id));
    }
}

static void host_copies(void)
{
    copy(DIRECTION(HTOD), MEMORY(PINNED), 0, 2 * MB, SPAN(100, 200));
    copy(DIRECTION(HTOD), MEMORY(PINNED), 0, 4 * MB, SPAN(300, 400));
    copy(DIRECTION(HTOD), MEMORY(PAGEABLE), 0, 1 * MB, SPAN(500, 700));
    copy(DIRECTION(DTOH), MEMORY(PAGEABLE), 1, 3 * MB, SPAN(800, 1200));
    copy(DIRECTION(DTOH), MEMORY(MANAGED), 1, 5 * MB, SPAN(1300, 1800));
    copy(DIRECTION(DTOD), MEMORY(DEVICE), 0, 6 * MB, SPAN(1900, 2000));
}

/* The copy overtakes the devices' own records, which wait behind a running kernel. */
static void overtaking(void)
{
    union standin_record running = kernel_of("long", 0, STREAM + 1, SPAN(10, 10), 1000);
    union standin_record record = peer_copy_of(0, 1, MB, SPAN(100, 200), 1001);

    running.kernel.end = 0;
    submit(running);
    /* The first may have been under way before cuInit returned. */
    standin_tool()->cause(STANDIN_AWAIT_FLUSH);
    standin_tool()->cause(STANDIN_AWAIT_FLUSH);
    standin_tool()->deliver_now(&record, 1);
    standin_tool()->cause(STANDIN_FINISH);
}

#define NODE(number) ((UINT64_C(5) << 32) + (number))

/* Graph 5 twice, then a kernel outside it. */
static void graphs(void)
{
    for (int from = 100; from <= 200; from += 100) {
        uint32_t id = call(RUNTIME(cudaGraphLaunch_v10000), from);
        union standin_record nodes[] = {
            kernel_of("node", 0, STREAM, SPAN(from, from + 10), id),
            copy_of(DIRECTION(HTOD), MEMORY(PINNED), 0, MB, SPAN(from + 10, from + 20), id),
            peer_copy_of(0, 1, MB, SPAN(from + 20, from + 30), id),
            {.fill = {.kind = CUPTI_ACTIVITY_KIND_MEMSET,
                      .memoryKind = MEMORY(DEVICE),
                      .bytes = MB,
                      WORK(0, STREAM, SPAN(from + 30, from + 40), id)}},
        };

        nodes[0].kernel.graphId = nodes[1].copy.graphId = 5;
        nodes[2].peer.graphId = nodes[3].fill.graphId = 5;
        nodes[0].kernel.graphNodeId = NODE(0);
        nodes[1].copy.graphNodeId = NODE(1);
        nodes[2].peer.graphNodeId = NODE(2);
        nodes[3].fill.graphNodeId = NODE(3);
        for (size_t i = 0; i < ARRAY_LEN(nodes); i++)
            submit(nodes[i]);
    }
    kernel("plain", 0, STREAM, SPAN(300, 310));
}

/* All the nodes of a graph share its launch's correlation id, as the halves of a staged copy do. */
static void graph_copies(void)
{
    uint32_t id = call(RUNTIME(cudaGraphLaunch_v10000), 100);
    union standin_record nodes[] = {
        copy_of(DIRECTION(DTOH), MEMORY(PINNED), 0, 2 * MB, SPAN(100, 200), id),
        copy_of(DIRECTION(HTOD), MEMORY(PINNED), 1, 2 * MB, SPAN(200, 300), id),
    };

    for (size_t i = 0; i < ARRAY_LEN(nodes); i++) {
        nodes[i].copy.graphId = 5;
        nodes[i].copy.graphNodeId = NODE(i);
        submit(nodes[i]);
    }
}

static union standin_record sync_of(uint32_t type, uint32_t context, uint32_t stream,
                                    struct span span)
{
    return (union standin_record){.query.sync = {.kind = CUPTI_ACTIVITY_KIND_SYNCHRONIZATION,
                                                 .type = type,
                                                 .start = at(span.from),
                                                 .end = at(span.to),
                                                 .correlationId = 9000 + span.from,
                                                 .contextId = context,
                                                 .streamId = stream}};
}

/* Context 2 is known from its own record, 1 only from a kernel, and 1026 not at all. */
static void syncs(void)
{
    create_context(1);
    kernel("awaited", 0, STREAM, SPAN(10, 105));
    submit(sync_of(SYNC(STREAM_SYNCHRONIZE), 1, STREAM, SPAN(100, 110)));
    submit(sync_of(SYNC(EVENT_SYNCHRONIZE), 2, NO_STREAM, SPAN(200, 220)));
    submit(sync_of(SYNC(CONTEXT_SYNCHRONIZE), 2, NO_STREAM, SPAN(300, 330)));
    submit(sync_of(SYNC(STREAM_WAIT_EVENT), 1, STREAM + 1, SPAN(400, 440)));
    submit(sync_of(99, 1026, NO_STREAM, SPAN(500, 550)));
}

static void polls(void)
{
    create_context(0);
    for (int i = 1; i <= 5; i++) {
        union standin_record poll =
            sync_of(SYNC(EVENT_SYNCHRONIZE), 1, NO_STREAM, SPAN(10 * i, 10 * i + 1));

        poll.query.result = i < 5 ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
        submit(poll);
    }
}

#define ALLOCATE CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION
#define RELEASE CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE

static void change_memory(int time_us, uint32_t operation, uint32_t kind, uint32_t device,
                          uint64_t bytes)
{
    submit((union standin_record){.memory = {.kind = CUPTI_ACTIVITY_KIND_MEMORY2,
                                             .memoryOperationType = operation,
                                             .memoryKind = kind,
                                             .address = UINT64_C(0x7f0000000000) + bytes,
                                             .bytes = bytes,
                                             .timestamp = at(time_us),
                                             .deviceId = device}});
}

/* Out of order, as the records of several threads are. */
static void allocations(void)
{
    change_memory(40, RELEASE, MEMORY(DEVICE), 0, UINT64_C(5) << 30);
    change_memory(10, ALLOCATE, MEMORY(DEVICE_STATIC), 0, 0x100);
    change_memory(20, ALLOCATE, MEMORY(DEVICE), 0, UINT64_C(5) << 30);
    change_memory(30, ALLOCATE, MEMORY(MANAGED), 1, 0x3000);
    change_memory(50, ALLOCATE, MEMORY(ARRAY), 1, 0x400);
    change_memory(60, ALLOCATE, MEMORY(PINNED), 0, 0x5000);
    change_memory(70, ALLOCATE, MEMORY(PAGEABLE), 0, 0x6000);
    change_memory(80, ALLOCATE, MEMORY(DEVICE), 0, 0);
    change_memory(90, 0, MEMORY(DEVICE), 0, 0x7000);
}

/* Its address tells when it began. */
static void count(uint32_t counter, uint32_t src, uint32_t dst, uint64_t value, uint32_t flags,
                  struct span span)
{
    bool endless = counter == COUNTER(CPU_PAGE_FAULT_COUNT);

    submit((union standin_record){.unified = {.kind = CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER,
                                              .counterKind = counter,
                                              .value = value,
                                              .start = at(span.from),
                                              .end = endless ? 0 : at(span.to),
                                              .address = (uint64_t)span.from << 12,
                                              .srcId = src,
                                              .dstId = dst,
                                              .processId = getpid(),
                                              .flags = flags}});
}

#define TO_DEVICE(device) COUNTER(BYTES_TRANSFER_HTOD), HOST_ID, device
#define TO_HOST(device) COUNTER(BYTES_TRANSFER_DTOH), device, HOST_ID
#define BETWEEN(src, dst) COUNTER(BYTES_TRANSFER_DTOD), src, dst
#define FAULT_ON(device) COUNTER(GPU_PAGE_FAULT), device, HOST_ID

static void unified(void)
{
    create_context(0);
    create_context(1);
    kernel("reader", 0, STREAM, SPAN(100, 500));
    kernel("writer", 1, STREAM, SPAN(110, 500));
    count(FAULT_ON(0), 3, ACCESS(READ), SPAN(120, 160));
    count(TO_DEVICE(0), MB, CAUSE(COHERENCE), SPAN(130, 150));
    count(TO_DEVICE(0), 2 * MB, CAUSE(PREFETCH), SPAN(170, 210));
    count(FAULT_ON(1), 1, ACCESS(WRITE), SPAN(220, 260));
    count(BETWEEN(0, 1), 4 * MB, CAUSE(COHERENCE), SPAN(230, 250));
    count(TO_HOST(1), MB, CAUSE(EVICTION), SPAN(300, 400));
    count(COUNTER(CPU_PAGE_FAULT_COUNT), 0, 0, 0x401000, 0, SPAN(410, 410));
    count(TO_HOST(0), MB, CAUSE(COHERENCE), SPAN(420, 460));

    /* No kernel runs. */
    count(TO_DEVICE(1), MB, CAUSE(USER), SPAN(600, 650));
    count(TO_DEVICE(1), MB, CAUSE(ACCESS_COUNTERS), SPAN(650, 700));
    count(FAULT_ON(0), 1, 77, SPAN(710, 720));

    /* Two do. */
    kernel("left", 0, STREAM, SPAN(800, 900));
    kernel("right", 0, STREAM + 1, SPAN(810, 900));
    count(FAULT_ON(0), 2, ACCESS(ATOMIC), SPAN(820, 830));
}

static void overhead(uint32_t kind, uint32_t object, struct span span)
{
    submit((union standin_record){.overhead = {.kind = CUPTI_ACTIVITY_KIND_OVERHEAD,
                                               .overheadKind = kind,
                                               .objectKind = object,
                                               .objectId.pt = {getpid(), 4242},
                                               .start = at(span.from),
                                               .end = at(span.to)}});
}

static void overheads(void)
{
    overhead(CUPTI_ACTIVITY_OVERHEAD_CUPTI_BUFFER_FLUSH, CUPTI_ACTIVITY_OBJECT_THREAD,
             SPAN(10, 20));
    overhead(CUPTI_ACTIVITY_OVERHEAD_DRIVER_COMPILER, CUPTI_ACTIVITY_OBJECT_THREAD, SPAN(30, 50));
    overhead(CUPTI_ACTIVITY_OVERHEAD_CUPTI_RESOURCE, CUPTI_ACTIVITY_OBJECT_CONTEXT, SPAN(60, 90));
    overhead(99 << 16, CUPTI_ACTIVITY_OBJECT_PROCESS, SPAN(100, 140));
}

static const struct {
    const char *name;
    void (*run)(void);
} scenarios[] = {
#define SCENARIO(function) #function, function
    {SCENARIO(peers)},        {SCENARIO(staged)},     {SCENARIO(staged_in_pieces)},
    {SCENARIO(host_copies)},  {SCENARIO(overtaking)}, {SCENARIO(graphs)},
    {SCENARIO(graph_copies)}, {SCENARIO(syncs)},      {SCENARIO(polls)},
    {SCENARIO(allocations)},  {SCENARIO(unified)},    {SCENARIO(overheads)},
};

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 2 && i < ARRAY_LEN(scenarios); i++) {
        if (strcmp(argv[1], scenarios[i].name) == 0) {
            cuInit(0);
            origin_ns = standin_tool()->now_ns();
            for (int64_t until_ns = clock_now_ns() + SPAN_US * NS_PER_US;
                 clock_now_ns() < until_ns;)
                continue;
            scenarios[i].run();
            puts("done");
            return 0;
        }
    }
    fputs("usage: gpu_transfers SCENARIO\n", stderr);
    return 2;
}
