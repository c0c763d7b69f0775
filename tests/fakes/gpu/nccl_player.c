/* Stands in for NCCL: loads the profiler plugin as NCCL does, and plays the calls in script.RANK to
 * it, and their kernels to the stand-in CUPTI. The script sets the clock that the probe reads, so
 * every time is planted. tests/support/nccl_script.py writes it.
 *
 * As NCCL does, it leaves out what the plugin's mask does not ask for, and makes no further call
 * for an event without a handle. A line is a time, a thread, a verb and the verb's words. The
 * threads take turns, so the order of the lines holds.
 *
 * Descriptors are filled by byte offset, so that nothing here shares the probe's declarations. */
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <dlfcn.h>
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/map.h"
#include "tests/fakes/gpu/rule.h"
#include "tests/fakes/gpu/standin.h"

/* The GPU's clock has nothing to do with the host's. */
#define GPU_ORIGIN_NS INT64_C(1700000000000000000)

#define MAX_THREADS 64

/* The types of events, each a bit of the mask. */
enum {
    GROUP = 1,
    COLL = 2,
    P2P = 4,
    PROXY_OP = 8,
    STEP = 16,
    CHANNEL = 64,
    NET_PLUGIN = 128,
    GROUP_API = 256,
    COLL_API = 512,
    P2P_API = 1024,
    COPY_COLL = 4096,

    /* An event also comes if one that can descend from it is wanted. */
    BELOW_OPERATION = PROXY_OP | STEP | CHANNEL | NET_PLUGIN,
    ANY_COPY = 7 * COPY_COLL,
};

/* In place of a collective's number, for the one that NCCL would give. */
enum {
    NEXT_EAGER = -1,
    NEXT_REPLAYED = -2,
};

static const struct plugin {
    const char *name;
    void *init;
    int (*start)(void *context, void **handle, void *descriptor);
    int (*stop)(void *handle);
    int (*state)(void *handle, int state, void *argument);
    int (*finalize)(void *context);
} * plugin;

static int version, mask;
static int64_t origin_ns;
static _Thread_local int64_t planted_ns;
static struct map contexts, ids, handles, strings, sequences;
static uint64_t communicator; /* of the event that is being described */
static void *last_group;
static int64_t callbacks, last_ns;
static uint64_t repeats; /* of the script, each with other communicators */
static _Alignas(8) char descriptor[136];

static FILE *script;
static char line[1024], *rest; /* NULL at the script's end */
static int64_t line_ns, line_thread;
static sem_t turns[MAX_THREADS];

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    static _Thread_local int (*next)(clockid_t, struct timespec *);

    if (planted_ns && clock_id == CLOCK_MONOTONIC_RAW) {
        *tp = (struct timespec){planted_ns / NS_PER_S, planted_ns % NS_PER_S};
        return 0;
    }
    if (!next)
        next = (__typeof__(next))dlsym(RTLD_NEXT, "clock_gettime");
    return next(clock_id, tp);
}

/* Lasts, as NCCL's strings do. */
static const char *word(void)
{
    const char *text = strsep(&rest, " \n");

    rule(text, "a line of the script is too short");
    struct map_slot *slot = map_insert(&strings, hash_string(text));
    return slot->pointer ? slot->pointer : (slot->pointer = strdup(text));
}

static int64_t number(void)
{
    const char *text = strsep(&rest, " \n");

    rule(text, "a line of the script is too short");
    return *text == '-' ? strtoll(text, NULL, 10) : (int64_t)strtoull(text, NULL, 10);
}

#define PUT(offset, type, value) memcpy(descriptor + (offset), &(type){(type)(value)}, sizeof(type))

static void *handle_of(int64_t name)
{
    return map_pointer(&handles, (uint64_t)name);
}

/* Reads a new event's name, its parent, its communicator and its rank there. */
static void *begin_descriptor(int type, uint64_t *name)
{
    *name = (uint64_t)number();
    /* Like NCCL's own layers for older versions, this leaves what it does not set undefined. */
    memset(descriptor, 0xa5, sizeof(descriptor));
    if (version >= 5)
        PUT(0, uint64_t, type);
    else
        PUT(0, uint8_t, type);
    void *parent = handle_of(number());

    PUT(8, void *, version < 5 && type & (COLL | P2P) ? last_group : parent);
    communicator = (uint64_t)number();
    PUT(16, int, number());
    if (version < 4)
        PUT(32, void *, map_pointer(&ids, communicator));
    return map_pointer(&contexts, communicator);
}

static void start(int type, bool is_wanted, void (*describe)(void))
{
    void *handle = NULL;
    uint64_t name;
    void *context = begin_descriptor(type, &name);

    if (describe)
        describe();
    if (is_wanted)
        rule(plugin->start(context, &handle, descriptor) == 0, "the plugin failed");
    callbacks += is_wanted;
    map_insert(&handles, name)->pointer = handle;
    if (type == GROUP)
        last_group = handle;
}

/* Unless its channels are timed, a replay does not use up its number. */
static int64_t sequence_of(int64_t given, const char *function)
{
    struct map_slot *next = map_insert(&sequences, hash_pair(communicator, hash_string(function)));

    if (given >= 0)
        return given;
    return (int64_t)(given == NEXT_EAGER || mask & CHANNEL ? next->number++ : next->number);
}

static void describe_copy_coll(void)
{
    int at = version < 4 ? 40 : 24;
    int64_t seq = number();
    const char *function = word();

    PUT(at, uint64_t, sequence_of(seq, function));
    PUT(at + 8, const char *, function);
    PUT(at + 32, size_t, number());
    PUT(at + 40, int, number());
    PUT(at + 48, const char *, word());
}

/* A symmetric kernel's protocol is empty. */
static void describe_coll(void)
{
    int method = (version < 4 ? 104 : 88) + (version == 2 ? 8 : 0);

    describe_copy_coll();
    PUT(method - 8, uint8_t, number());
    PUT(method, const char *, word());
    const char *protocol = word();

    PUT(method + 8, const char *, protocol);
    if (version >= 7)
        PUT(120, bool, !*protocol);
}

static void describe_coll_api(void)
{
    PUT(24, const char *, word());
    PUT(32, size_t, number());
    PUT(48, int, number());
    PUT(40, const char *, word());
    PUT(64, bool, number());
}

static void describe_p2p_api(void)
{
    PUT(24, const char *, word());
    PUT(40, const char *, word());
    PUT(32, size_t, number());
    PUT(56, bool, number());
}

static void describe_step(void)
{
    PUT(24, int, number());
}

static void describe_p2p(void)
{
    int at = version < 4 ? 40 : 24;

    PUT(at, const char *, word());
    PUT(at + 16, const char *, word());
    PUT(at + 24, size_t, number());
    PUT(at + 32, int, number());
}

static void describe_channel(void)
{
    PUT(32, uint64_t, GPU_ORIGIN_NS + number());
}

static void describe_proxy_op(void)
{
    bool foreign = number();

    PUT(24, int, getpid() + foreign);
    /* Another process's pointer, which leads nowhere here. */
    if (foreign)
        PUT(8, uint64_t, 0x7f0000001232);
    PUT(28, uint8_t, number());
    PUT(32, int, number());
    PUT(44, int, number());
    PUT(36, int, number());
    PUT(40, int, number());
}

static void play_init(void)
{
    uint64_t name = (uint64_t)number(), id = (uint64_t)number() + (repeats << 32);
    int rank = (int)number(), ranks = (int)number(), rc;
    const char *description = getenv("PLAYER_COMMUNICATOR_NAME");
    void *context = NULL;

    if (version >= 5)
        rc = ((int (*)(void **, uint64_t, int *, const char *, int, int, int, void *))plugin->init)(
            &context, id, &mask, description, 4, ranks, rank, NULL);
    else if (version == 4)
        rc = ((int (*)(void **, int *, const char *, uint64_t, int, int, int, void *))plugin->init)(
            &context, &mask, description, id, 4, ranks, rank, NULL);
    else
        rc = ((int (*)(void **, int *))plugin->init)(&context, &mask);
    mask = rc == 0 ? mask : 0;
    map_insert(&contexts, name)->pointer = context;
    map_insert(&ids, name)->number = id;
}

static void play_finalize(void)
{
    uint64_t name = (uint64_t)number();

    if (map_pointer(&contexts, name))
        plugin->finalize(map_pointer(&contexts, name));
    map_delete(&contexts, name);
}

static void play_call(void)
{
    bool graph = number();

    standin_call(graph ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_DRIVER,
                 graph ? CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000
                       : CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
                 (uint32_t)number(), (uint64_t)planted_ns - 500, (uint64_t)planted_ns, 0);
}

static void submit_kernel(int64_t end_ns)
{
    union standin_record record = {.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL}};

    record.kernel.name = word();
    record.kernel.start = (uint64_t)(origin_ns + number());
    record.kernel.end = (uint64_t)end_ns;
    record.kernel.streamId = (uint32_t)number();
    record.kernel.correlationId = (uint32_t)number();
    record.kernel.graphNodeId = (uint64_t)number();
    record.kernel.graphId = (uint32_t)(record.kernel.graphNodeId >> 32);
    if (standin_tool())
        standin_tool()->submit(&record);
}

static void play_kernel(void)
{
    submit_kernel(planted_ns);
}

static void play_endless_kernel(void)
{
    submit_kernel(0);
}

static void play_state(void)
{
    void *handle = handle_of(number());
    int state = (int)number();
    int64_t argument = number() + (state == 22 ? GPU_ORIGIN_NS : 0);

    if (handle)
        plugin->state(handle, state, state < 23 ? &argument : NULL);
    callbacks += handle != NULL;
}

static void play_stop(void)
{
    void *handle = handle_of(number());

    if (handle)
        plugin->stop(handle);
    callbacks += handle != NULL;
}

/* As a process does that waits for a kernel which never ends. A signal other than 0 ends it. */
static void play_hang(void)
{
    planted_ns = 0;
    raise((int)number());
    for (;;)
        pause();
}

static void play_repeat(void)
{
    if (++repeats < (uint64_t)number())
        rewind(script);
}

/* As a job does that a user kills, all ranks at once. */
static void play_kill(void)
{
    planted_ns = 0;
    if (standin_tool())
        standin_tool()->cause(STANDIN_AWAIT_FLUSH);
    PMPI_Barrier(MPI_COMM_WORLD);
    PMPI_Finalize();
    raise(SIGKILL);
}

static void play_line(void)
{
    static const struct {
        const char *verb;
        void (*play)(void);
        int type; /* of the event that it starts, or 0 */
        int first_version;
        int also_for; /* the other bits of the mask that bring it */
    } verbs[] = {
        {"init", play_init, 0, 0, 0},
        {"finalize", play_finalize, 0, 0, 0},
        {"call", play_call, 0, 0, 0},
        {"kernel", play_kernel, 0, 0, 0},
        {"endless", play_endless_kernel, 0, 0, 0},
        {"state", play_state, 0, 0, 0},
        {"stop", play_stop, 0, 0, 0},
        {"hang", play_hang, 0, 0, 0},
        {"repeat", play_repeat, 0, 0, 0},
        {"kill", play_kill, 0, 0, 0},
        {"group", NULL, GROUP, 1, COLL | P2P | BELOW_OPERATION},
        {"coll", describe_coll, COLL, 1, BELOW_OPERATION},
        {"p2p", describe_p2p, P2P, 1, BELOW_OPERATION},
        {"proxy", describe_proxy_op, PROXY_OP, 1, STEP | NET_PLUGIN},
        {"step", describe_step, STEP, 1, NET_PLUGIN},
        {"channel", describe_channel, CHANNEL, 3, 0},
        {"group_api", NULL, GROUP_API, 5, ~0},
        {"coll_api", describe_coll_api, COLL_API, 5, COLL | BELOW_OPERATION | ANY_COPY},
        {"p2p_api", describe_p2p_api, P2P_API, 5, P2P | BELOW_OPERATION},
        {"copy_coll", describe_copy_coll, COPY_COLL, 6, ANY_COPY},
    };
    const char *verb = word();

    planted_ns = last_ns = origin_ns + line_ns;
    /* This word precedes what NCCL reports only while it times its channels. */
    if (!strcmp(verb, "timed")) {
        if (!(mask & CHANNEL))
            return;
        verb = word();
    }
    for (size_t i = 0; i < ARRAY_LEN(verbs); i++) {
        if (strcmp(verbs[i].verb, verb) != 0)
            continue;
        if (verbs[i].type)
            start(verbs[i].type,
                  version >= verbs[i].first_version && mask & (verbs[i].type | verbs[i].also_for),
                  verbs[i].play);
        else
            verbs[i].play();
    }
}

/* The script's end is the main thread's. */
static void read_line(void)
{
    rest = fgets(line, sizeof(line), script);
    line_ns = rest ? number() : 0;
    line_thread = rest ? number() : 0;
    rule(line_thread >= 0 && line_thread < MAX_THREADS, "the script has too many threads");
}

static void *play_thread(void *turn)
{
    static bool is_running[MAX_THREADS] = {true};

    for (;;) {
        while (sem_wait(turn) != 0)
            continue;
        for (; &turns[line_thread] == turn; read_line()) {
            if (!rest)
                return NULL;
            play_line();
        }
        pthread_t thread;

        if (!is_running[line_thread])
            rule(pthread_create(&thread, NULL, play_thread, &turns[line_thread]) == 0, "no thread");
        is_running[line_thread] = true;
        sem_post(&turns[line_thread]);
    }
}

/* The ranks of a host share one, however far apart they wake. All this goes past the probe, which
 * is to see only NCCL's collectives. */
static void agree_on_origin(void)
{
    MPI_Comm host;

    PMPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    PMPI_Barrier(MPI_COMM_WORLD);
    int64_t woke_ns = clock_now_ns();

    PMPI_Allreduce(&woke_ns, &origin_ns, 1, MPI_INT64_T, MPI_MAX, host);
    PMPI_Comm_free(&host);
}

int main(int argc, char **argv)
{
    const char *path = getenv("NCCL_PROFILER_PLUGIN");
    void *library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    int rank;

    rule((argc == 2 || argc == 3) && library,
         "usage: NCCL_PROFILER_PLUGIN=PATH nccl_player VERSION [AGO_NS]");
    version = (int)strtol(argv[1], NULL, 10);
    plugin = dlsym(library, path_format("ncclProfiler_v%d", version).text);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    script = fopen(path_format("script.%d", rank).text, "r");
    rule(plugin && script, "the plugin or the script is missing");
    cuInit(0);

    /* A script that is played as if it had begun long ago needs no waiting. */
    agree_on_origin();
    origin_ns -= argc == 3 ? strtoll(argv[2], NULL, 10) : 0;
    for (size_t i = 0; i < MAX_THREADS; i++)
        sem_init(&turns[i], 0, i == 0);
    read_line();
    play_thread(&turns[0]);
    fclose(script);
    planted_ns = last_ns;
    MAP_EACH (slot, &contexts) {
        if (slot->pointer)
            plugin->finalize(slot->pointer);
    }
    dlclose(library);
    struct mallinfo2 heap = mallinfo2();

    printf("{\"rank\": %d, \"mask\": %d, \"callbacks\": %lld, \"heap_bytes\": %zu}\n", rank, mask,
           (long long)callbacks, heap.uordblks + heap.hblkhd);

    planted_ns = 0;
    while (clock_now_ns() < last_ns)
        clock_sleep_ns(NS_PER_MS);
    return MPI_Finalize();
}
