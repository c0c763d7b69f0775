/* The probe's own work for NCCL's callbacks, against a bare clock read. Runs under gpuagent. The
 * calls are those that NCCL 2.30 makes on one of four ranks, under the mask that the probe answers.
 * With `cold`, the caches are emptied before each operation, as a job's work would. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/probe/nccl/interface.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/median.h"

#define ROUNDS 101
#define CLOCK_READS 1000
#define MAX_CHANNELS 16
#define RANKS 4
#define EVICTED_BYTES (8 << 20)

/* Those that the probe does not read. */
#define STEP_SEND_GPU_WAIT 8
#define STEP_RECV_WAIT 10
#define STEP_RECV_FLUSH_WAIT 11
#define PROXY_OP_BEGINS 19
#define GROUP_START_ENDS 23

static const struct workload {
    const char *key;
    bool is_exchange; /* or else an all-reduce */
    int channels, steps, step_bytes;
    int per_round;
} workloads[] = {
    {"local", false, 2, 0, 0, 1000},
    {"allreduce_1m", false, 2, 12, 65536, 200},
    {"allreduce_25m", false, 16, 12, 204800, 40},
    {"allreduce_256m", false, 2, 192, 1 << 20, 16},
    {"exchange_128m", true, 1, 1024, 131072, 16},
};

static const nccl_plugin_v5 *plugin;
static void *context;
static int64_t callbacks;
static int pid, mask;

#define START(type, ...) start(&(struct nccl_event_v4){.type_v5 = (type), __VA_ARGS__})

static void *start(const struct nccl_event_v4 *event)
{
    void *handle;

    plugin->start_event(context, &handle, event);
    callbacks++;
    return handle;
}

/* NCCL makes no further call for an event without a handle. */
static void tell(void *handle, int state, uint64_t value)
{
    if (handle)
        plugin->record_state(handle, state, &(union nccl_state_argument){.gpu_ns = value});
    callbacks += handle != NULL;
}

static void stop(void *handle)
{
    if (handle)
        plugin->stop_event(handle);
    callbacks += handle != NULL;
}

static void move_step(const struct workload *work, void *const ops[2], int number)
{
    static struct nccl_event_v4 step = {.type_v5 = NCCL_PROXY_STEP};

    step.step = number;
    step.parent = ops[1];
    void *receiving = start(&step);

    step.parent = ops[0];
    void *sending = start(&step);

    tell(receiving, STEP_RECV_WAIT, 0);
    tell(sending, STEP_SEND_GPU_WAIT, 0);
    tell(sending, NCCL_STEP_SEND_PEER_WAIT, 0);
    tell(sending, NCCL_STEP_SEND_WAIT, (uint64_t)work->step_bytes);
    stop(sending);
    tell(receiving, STEP_RECV_FLUSH_WAIT, (uint64_t)work->step_bytes);
    tell(receiving, NCCL_STEP_RECV_GPU_WAIT, (uint64_t)work->step_bytes);
    stop(receiving);
}

/* The proxy takes on all channels at once, and serves them in turn. */
static void move_steps(const struct workload *work, void *const operations[2])
{
    void *ops[MAX_CHANNELS][2];

    for (int channel = 0; channel < work->channels; channel++) {
        for (int receives = 1; receives >= 0; receives--) {
            struct nccl_proxy_op op = {pid,         (uint8_t)channel, receives ? RANKS - 1 : 1,
                                       work->steps, work->step_bytes, !receives};

            ops[channel][receives] =
                START(NCCL_PROXY_OP, .parent = operations[receives], .proxy_op = op);
            tell(ops[channel][receives], PROXY_OP_BEGINS, 0);
        }
    }
    for (int step = 0; step < work->steps; step++) {
        for (int channel = 0; channel < work->channels; channel++)
            move_step(work, ops[channel], step);
    }
    for (int channel = 0; channel < work->channels; channel++) {
        stop(ops[channel][0]);
        stop(ops[channel][1]);
    }
}

/* Fills in the events of what is sent and of what is received. */
static void enqueue(const struct workload *work, uint64_t seq, void *operations[2])
{
    size_t count = 1 + (size_t)work->steps * (size_t)work->step_bytes;
    void *call = START(NCCL_GROUP_API), *calls[2];
    const char *functions[] = {"Send", "Recv"}, *type = "ncclInt8";
    int parts = work->is_exchange ? 2 : 1;

    tell(call, GROUP_START_ENDS, 0);
    for (int i = 0; i < parts; i++) {
        calls[i] = work->is_exchange
                       ? START(NCCL_P2P_API, .p2p_api = {functions[i], count, .datatype = type})
                       : START(NCCL_COLL_API, .coll_api = {"AllReduce", count, .datatype = type});
        stop(calls[i]);
    }
    tell(call, NCCL_GROUP_END_ENTERED, 0);
    void *launch = START(NCCL_GROUP);

    for (int i = 0; i < parts; i++) {
        operations[i] = operations[1] =
            work->is_exchange
                ? START(NCCL_P2P, .parent = calls[i], .p2p = {functions[i], NULL, type, count, 1})
                : START(NCCL_COLL, .parent = calls[i],
                        .coll = {seq, "AllReduce", .count = count, .datatype = type},
                        .method = {(uint8_t)work->channels, 16, "RING", "SIMPLE"});
        stop(operations[i]);
    }
    stop(launch);
    stop(call);
}

static void operate(const struct workload *work)
{
    static uint64_t seq;
    void *operations[2] = {0}, *channels[MAX_CHANNELS];
    int timed_channels = mask & NCCL_KERNEL_CHANNEL ? work->channels : 0;

    enqueue(work, seq++, operations);
    for (int i = 0; i < timed_channels; i++)
        channels[i] = START(NCCL_KERNEL_CHANNEL, .parent = operations[0],
                            .kernel_channel.gpu_ns = seq * 1000);
    if (work->steps)
        move_steps(work, operations);
    for (int i = 0; i < timed_channels; i++) {
        tell(channels[i], NCCL_CHANNEL_STOP, seq * 1000 + 500);
        stop(channels[i]);
    }
}

static int64_t time_round(const struct workload *work, int count, char *evicted)
{
    int64_t took_ns = 0;

    for (int i = 0; i < (evicted ? count : 1); i++) {
        if (evicted)
            explicit_bzero(evicted, EVICTED_BYTES);
        int64_t start_ns = clock_now_ns();

        for (int j = 0; j < (evicted ? 1 : count); j++)
            operate(work);
        took_ns += clock_now_ns() - start_ns;
    }
    return took_ns;
}

/* A round holds as many operations as it takes for the sample of timed steps to even out. */
static void measure(const struct workload *work, char *evicted)
{
    int count = evicted ? MIN(work->per_round, 16) : work->per_round;
    double costs[ROUNDS], bytes = (double)work->channels * work->steps * work->step_bytes;

    callbacks = 0;
    for (int round = 0; round < ROUNDS; round++) {
        costs[round] = (double)time_round(work, count, evicted) / count;
        clock_sleep_ns(5 * NS_PER_MS);
    }
    double each_ns = median_of_reals(costs, ROUNDS), calls = (double)callbacks / ROUNDS / count;

    printf(", \"%s_ns\": %.1f, \"%s_calls\": %.1f", work->key, each_ns / calls, work->key, calls);
    if (work->steps)
        printf(", \"%s_ms_per_gb\": %.3f", work->key, each_ns / bytes * 1e3);
}

int main(int argc, char **argv)
{
    static char evicted[EVICTED_BYTES];
    const char *path = getenv("NCCL_PROFILER_PLUGIN");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;
    bool is_cold = argc == 2 && !strcmp(argv[1], "cold");
    double reads[ROUNDS];

    if (argc > 1 + is_cold || !library || !(plugin = dlsym(library, "ncclProfiler_v5"))) {
        fputs("usage: gpuagent nccl_callbacks [cold]\n", stderr);
        return 2;
    }
    pid = getpid();
    plugin->init(&context, 1, &mask, NULL, RANKS, RANKS, 0, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        int64_t start_ns = clock_now_ns();

        for (int i = 0; i < CLOCK_READS; i++)
            clock_now_ns();
        reads[round] = (double)(clock_now_ns() - start_ns) / CLOCK_READS;
    }
    printf("{\"clock_read_ns\": %.1f", median_of_reals(reads, ROUNDS));
    for (size_t i = 0; i < ARRAY_LEN(workloads); i++)
        measure(&workloads[i], is_cold ? evicted : NULL);
    puts("}");
    return plugin->finalize(context);
}
