/* Stands in for NCCL: loads the profiler plugin as NCCL does, and plays the calls in script.RANK to
 * it, and their kernels to the stand-in CUPTI. The script sets the clock that the probe reads, so
 * every time is planted. tests/nccl_script.py writes it.
 *
 * Descriptors are filled by byte offset, so that nothing here shares the probe's declarations. */
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>
#include <dlfcn.h>
#include <mpi.h>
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
#include "tests/gpu/rule.h"
#include "tests/gpu/standin.h"

/* The GPU's clock has nothing to do with the host's. */
#define GPU_ORIGIN_NS INT64_C(1700000000000000000)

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
static struct map contexts, handles, strings;
static char *rest; /* of the line */
static _Alignas(8) char descriptor[128];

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
    return strtoll(text, NULL, 10);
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
    PUT(8, void *, handle_of(number()));
    uint64_t id = (uint64_t)number();
    PUT(16, int, number());
    if (version < 4)
        PUT(32, uint64_t, id);
    return map_pointer(&contexts, id);
}

static void start(int type, void (*describe)(void))
{
    void *handle = NULL;
    uint64_t name;
    void *context = begin_descriptor(type, &name);

    if (describe)
        describe();
    if (mask & type)
        rule(plugin->start(context, &handle, descriptor) == 0, "the plugin failed");
    map_insert(&handles, name)->pointer = handle;
}

static void describe_coll(void)
{
    int at = version < 4 ? 40 : 24, method = at + (version == 2 ? 72 : 64);

    PUT(at, uint64_t, number());
    PUT(at + 8, const char *, word());
    PUT(at + 32, size_t, number());
    PUT(at + 40, int, number());
    PUT(at + 48, const char *, word());
    PUT(method, const char *, "RING");
    PUT(method + 8, const char *, "SIMPLE");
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
}

static void play_init(void)
{
    uint64_t id = (uint64_t)number();
    int rank = (int)number(), ranks = (int)number(), rc;
    void *context = NULL;

    if (version >= 5)
        rc = ((int (*)(void **, uint64_t, int *, const char *, int, int, int, void *))plugin->init)(
            &context, id, &mask, NULL, 4, ranks, rank, NULL);
    else if (version == 4)
        rc = ((int (*)(void **, int *, const char *, uint64_t, int, int, int, void *))plugin->init)(
            &context, &mask, NULL, id, 4, ranks, rank, NULL);
    else
        rc = ((int (*)(void **, int *))plugin->init)(&context, &mask);
    mask = rc == 0 ? mask : 0;
    map_insert(&contexts, id)->pointer = context;
}

static void play_call(void)
{
    bool graph = number();

    standin_call(graph ? CUPTI_ACTIVITY_KIND_RUNTIME : CUPTI_ACTIVITY_KIND_DRIVER,
                 graph ? CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000
                       : CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
                 (uint32_t)number(), (uint64_t)planted_ns - 500, (uint64_t)planted_ns, 0);
}

static void play_kernel(void)
{
    union standin_record record = {.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL}};

    record.kernel.name = word();
    record.kernel.start = (uint64_t)(origin_ns + number());
    record.kernel.end = (uint64_t)planted_ns;
    record.kernel.streamId = (uint32_t)number();
    record.kernel.correlationId = (uint32_t)number();
    record.kernel.graphNodeId = (uint64_t)number();
    record.kernel.graphId = record.kernel.graphNodeId != 0;
    if (standin_tool())
        standin_tool()->submit(&record);
}

static void play_state(void)
{
    void *handle = handle_of(number());
    int state = (int)number();
    int64_t argument = number() + (state == 22 ? GPU_ORIGIN_NS : 0);

    if (handle)
        plugin->state(handle, state, &argument);
}

static void play_stop(void)
{
    void *handle = handle_of(number());

    if (handle)
        plugin->stop(handle);
}

/* As a process does that waits for a kernel which never ends. A signal other than 0 ends it. */
static void play_hang(void)
{
    planted_ns = 0;
    raise((int)number());
    for (;;)
        pause();
}

static void play_line(void)
{
    static const struct {
        const char *verb;
        int type; /* of the event that it starts, or 0 */
        void (*play)(void);
    } verbs[] = {
        {"init", 0, play_init},     {"call", 0, play_call},
        {"kernel", 0, play_kernel}, {"state", 0, play_state},
        {"stop", 0, play_stop},     {"hang", 0, play_hang},
        {"group", 1, NULL},         {"coll", 2, describe_coll},
        {"p2p", 4, describe_p2p},   {"proxy", 8, describe_proxy_op},
        {"step", 16, NULL},         {"channel", 64, describe_channel},
    };

    planted_ns = origin_ns + number();
    const char *verb = word();
    for (size_t i = 0; i < ARRAY_LEN(verbs); i++) {
        if (strcmp(verbs[i].verb, verb) != 0)
            continue;
        if (verbs[i].type)
            start(verbs[i].type, verbs[i].play);
        else
            verbs[i].play();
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
    char line[1024];
    int rank;

    rule(argc == 2 && library, "usage: NCCL_PROFILER_PLUGIN=PATH nccl_player VERSION");
    version = (int)strtol(argv[1], NULL, 10);
    plugin = dlsym(library, path_format("ncclProfiler_v%d", version).text);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    FILE *script = fopen(path_format("script.%d", rank).text, "r");
    rule(plugin && script, "the plugin or the script is missing");
    cuInit(0);

    agree_on_origin();
    while ((rest = fgets(line, sizeof(line), script)))
        play_line();
    fclose(script);
    MAP_EACH (slot, &contexts)
        plugin->finalize(slot->pointer);
    dlclose(library);

    int64_t end_ns = planted_ns;
    planted_ns = 0;
    while (clock_now_ns() < end_ns)
        clock_sleep_ns(NS_PER_MS);
    return MPI_Finalize();
}
