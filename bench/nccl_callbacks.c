/* The probe's own work for each NCCL callback, against a bare clock read. Runs under gpuagent. The
 * calls are those of an all-reduce on two channels, each of which sends and receives four steps. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/probe/nccl/interface.h"
#include "base/clock.h"
#include "base/median.h"

#define ROUNDS 101
#define PER_ROUND 1000
#define CHANNELS 2
#define STEPS 4

static const nccl_plugin_v5 *plugin;
static void *context;
static int64_t callbacks;
static int pid;

static void *start(struct nccl_event_v4 event)
{
    void *handle;

    plugin->start_event(context, &handle, &event);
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

static void move_steps(void *coll, int channel, int is_send)
{
    void *op =
        start((struct nccl_event_v4){.type_v5 = NCCL_PROXY_OP,
                                     .parent = coll,
                                     .proxy_op = {pid, (uint8_t)channel, 1, .is_send = is_send}});

    for (int i = 0; i < STEPS; i++) {
        void *step = start((struct nccl_event_v4){.type_v5 = NCCL_PROXY_STEP, .parent = op});

        tell(step, NCCL_STEP_SEND_WAIT, 1 << 20);
        stop(step);
    }
    stop(op);
}

static void all_reduce(uint64_t seq, int with_network)
{
    void *group = start((struct nccl_event_v4){.type_v5 = NCCL_GROUP}), *channels[CHANNELS];
    void *coll = start((struct nccl_event_v4){
        .type_v5 = NCCL_COLL,
        .coll = {.seq = seq, .function = "AllReduce", .count = 1 << 20, .datatype = "ncclFloat32"},
        .method = {CHANNELS, 16, "RING", "SIMPLE"}});

    stop(coll);
    stop(group);
    for (int i = 0; i < CHANNELS; i++)
        channels[i] = start((struct nccl_event_v4){
            .type_v5 = NCCL_KERNEL_CHANNEL, .parent = coll, .kernel_channel.gpu_ns = seq * 1000});
    for (int i = 0; i < CHANNELS * 2 && with_network; i++)
        move_steps(coll, i / 2, i % 2);
    for (int i = 0; i < CHANNELS; i++) {
        tell(channels[i], NCCL_CHANNEL_STOP, seq * 1000 + 500);
        stop(channels[i]);
    }
}

int main(void)
{
    const char *path = getenv("NCCL_PROFILER_PLUGIN");
    void *library = path ? dlopen(path, RTLD_NOW) : NULL;
    double reads[ROUNDS], costs[2][ROUNDS];
    uint64_t seq = 0;
    int mask;

    if (!library || !(plugin = dlsym(library, "ncclProfiler_v5"))) {
        fputs("usage: gpuagent nccl_callbacks\n", stderr);
        return 2;
    }
    pid = getpid();
    plugin->init(&context, 1, &mask, NULL, 2, 2, 0, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        int64_t start_ns = clock_now_ns();

        for (int i = 0; i < PER_ROUND; i++)
            clock_now_ns();
        reads[round] = (double)(clock_now_ns() - start_ns) / PER_ROUND;
        for (int with_network = 0; with_network < 2; with_network++) {
            callbacks = 0;
            start_ns = clock_now_ns();
            for (int i = 0; i < PER_ROUND; i++)
                all_reduce(seq++, with_network);
            costs[with_network][round] = (double)(clock_now_ns() - start_ns) / (double)callbacks;
        }
        clock_sleep_ns(5 * NS_PER_MS);
    }
    printf("{\"clock_read_ns\": %.1f, \"local_ns\": %.1f, \"network_ns\": %.1f}\n",
           median_of_reals(reads, ROUNDS), median_of_reals(costs[0], ROUNDS),
           median_of_reals(costs[1], ROUNDS));
    return plugin->finalize(context);
}
