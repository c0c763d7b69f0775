/* The probe's own work for one CUPTI record, from the buffer's completion callback into the ring.
 * Runs under gpuagent with the stand-in driver and CUPTI, and prints one JSON object. */
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/median.h"
#include "tests/fakes/gpu/rule.h"
#include "tests/fakes/gpu/standin.h"

#define ROUNDS 201

/* Most of one of the largest buffers. */
#define RECORDS 8000

/* A training step uses a few hundred kernels, and ATen's mangled names are this long. */
#define KERNELS 256
#define SHORTEST_NAME 100
#define LONGEST_NAME 500

#define KIND(name) CUPTI_ACTIVITY_KIND_##name

/* Mostly launches, each of which leaves three records. */
static const CUpti_ActivityKind mix[] = {
    KIND(RUNTIME),
    KIND(DRIVER),
    KIND(CONCURRENT_KERNEL),
    KIND(RUNTIME),
    KIND(DRIVER),
    KIND(CONCURRENT_KERNEL),
    KIND(RUNTIME),
    KIND(DRIVER),
    KIND(CONCURRENT_KERNEL),
    KIND(RUNTIME),
    KIND(CONCURRENT_KERNEL),
    KIND(RUNTIME),
    KIND(CONCURRENT_KERNEL),
    KIND(RUNTIME),
    KIND(MEMCPY),
    KIND(MEMCPY2),
    KIND(MEMSET),
    KIND(SYNCHRONIZATION),
    KIND(MEMORY2),
    KIND(UNIFIED_MEMORY_COUNTER),
};

static char names[KERNELS][LONGEST_NAME + 1];

/* They differ only at their ends, which is the worst for a comparison. */
static void invent_names(void)
{
    for (int i = 0; i < KERNELS; i++) {
        int size = SHORTEST_NAME + (LONGEST_NAME - SHORTEST_NAME) * i / KERNELS;

        memset(names[i], 'k', size);
        snprintf(names[i] + size - 3, 4, "%03d", i);
    }
}

static union standin_record record_of(CUpti_ActivityKind kind, uint32_t number, uint64_t time_ns)
{
#define TIMED .kind = kind, .start = time_ns, .end = time_ns + 1
#define ON_GPU TIMED, .correlationId = number, .contextId = 1, .streamId = 7
    switch (kind) {
    case KIND(CONCURRENT_KERNEL):
        return (union standin_record){.kernel = {ON_GPU, .name = names[number / 3 * 37 % KERNELS]}};
    case KIND(MEMCPY):
        return (union standin_record){.copy = {ON_GPU, .bytes = 4096,
                                               .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
                                               .srcKind = CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
                                               .dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE}};
    case KIND(MEMCPY2):
        return (union standin_record){.peer = {ON_GPU, .bytes = 4096, .dstDeviceId = 1,
                                               .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP}};
    case KIND(MEMSET):
        return (union standin_record){.fill = {ON_GPU, .bytes = 4096}};
    case KIND(SYNCHRONIZATION):
        return (union standin_record){
            .sync = {ON_GPU, .type = CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE}};
    case KIND(MEMORY2):
        return (union standin_record){
            .memory = {.kind = kind,
                       .timestamp = time_ns,
                       .bytes = 4096,
                       .memoryKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
                       .memoryOperationType = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION}};
    case KIND(UNIFIED_MEMORY_COUNTER):
        return (union standin_record){
            .unified = {TIMED, .value = 4096,
                        .counterKind =
                            CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD}};
    default:
        return (union standin_record){
            .call = {TIMED, .correlationId = number, .threadId = 1,
                     .cbid =
                         kind == KIND(DRIVER)
                             ? (CUpti_CallbackId)CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel
                             : (CUpti_CallbackId)CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000}};
    }
}

static double time_records(int round)
{
    static union standin_record records[RECORDS];
    uint64_t now_ns = (uint64_t)clock_now_ns();

    for (uint32_t i = 0; i < RECORDS; i++)
        records[i] = record_of(mix[i % ARRAY_LEN(mix)], round * RECORDS + i + 1, now_ns + 2 * i);

    int64_t taken_ns = standin_tool()->deliver_now(records, RECORDS);
    rule(taken_ns > 0, "no probe is attached; run this under gpuagent");
    return (double)taken_ns / RECORDS;
}

static double time_clock_reads(void)
{
    int64_t start_ns = clock_now_ns();

    for (int i = 0; i < RECORDS; i++)
        clock_now_ns();
    return (double)(clock_now_ns() - start_ns) / RECORDS;
}

int main(void)
{
    double clock_ns[ROUNDS], record_ns[ROUNDS];

    invent_names();
    cuInit(0);
    for (int round = 0; round < ROUNDS; round++) {
        record_ns[round] = time_records(round);
        clock_ns[round] = time_clock_reads();
        /* A dropped event is cheaper, so the agent gets time to keep up. */
        clock_sleep_ns(15 * NS_PER_MS);
    }
    printf("{\"clock_read_ns\": %.1f, \"record_ns\": %.1f}\n", median_of_reals(clock_ns, ROUNDS),
           median_of_reals(record_ns, ROUNDS));
    return 0;
}
