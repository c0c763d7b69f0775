/* A stand-in for as much of NCCL as selfcheck/workloads/nccl_work.cu calls, so that the real
 * workload runs and can hang. It shows that a scenario works, and nothing about NCCL.
 *
 * It moves no data, and tells version 4 of the profiler's interface only of collectives outside a
 * graph. Each is a launch of its own, whose kernel runs until every rank has made that call. */
#include <cupti_driver_cbid.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <nccl.h>
#include <unistd.h>

#include "base/clock.h"
#include "tests/fakes/gpu/rule.h"
#include "tests/fakes/gpu/standin.h"

#define EVENT_GROUP 1
#define EVENT_COLLECTIVE 2
#define COMMUNICATOR_ID UINT64_C(0x5e1fc4ec00000001)
#define NCCL_STREAM 20

struct descriptor {
    uint8_t type;
    void *parent;
    int rank;
    uint64_t sequence;
    const char *function;
    const void *input, *output;
    size_t count;
    int root;
    const char *datatype;
    uint8_t channels, warps;
    const char *algorithm, *protocol;
};

static const struct plugin {
    const char *name;
    int (*init)(void **context, int *mask, const char *name, uint64_t id, int nodes, int ranks,
                int rank, void *logger);
    int (*start)(void *context, void **handle, struct descriptor *descriptor);
    int (*stop)(void *handle);
    void *record_state;
    int (*finalize)(void *context);
} * plugin;

static void *context;
static int own_rank, rank_count;

static void report(const char *function, uint64_t sequence, size_t count, int root)
{
    void *group = NULL, *collective = NULL;

    plugin->start(context, &group, &(struct descriptor){.type = EVENT_GROUP});
    plugin->start(context, &collective,
                  &(struct descriptor){.type = EVENT_COLLECTIVE,
                                       .parent = group,
                                       .rank = own_rank,
                                       .sequence = sequence,
                                       .function = function,
                                       .count = count,
                                       .root = root,
                                       .datatype = "ncclFloat32",
                                       .channels = 1,
                                       .algorithm = "RING",
                                       .protocol = "SIMPLE"});
    if (collective)
        plugin->stop(collective);
    if (group)
        plugin->stop(group);
}

/* The ranks meet through files in the working directory. */
static void wait_for_all_ranks(const char *function, uint64_t sequence)
{
    char path[64];

    snprintf(path, sizeof(path), "%s.%d.rank%d", function, (int)sequence, own_rank);
    close(creat(path, 0600));
    for (int rank = 0; rank < rank_count; rank++) {
        snprintf(path, sizeof(path), "%s.%d.rank%d", function, (int)sequence, rank);
        while (access(path, F_OK) != 0)
            usleep(1000);
    }
}

static ncclResult_t run_collective(const char *function, uint64_t *sequence, size_t count, int root)
{
    enum cudaStreamCaptureStatus status;

    cudaStreamIsCapturing(NULL, &status);
    if (status == cudaStreamCaptureStatusActive)
        return ncclSuccess;

    uint32_t correlation = standin_correlation();
    int64_t now_ns = clock_now_ns();

    standin_tool()->submit(
        &(union standin_record){.kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                           .name = "ncclDevKernel_Generic",
                                           .start = now_ns,
                                           .streamId = NCCL_STREAM,
                                           .correlationId = correlation}});
    standin_call(CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx, correlation,
                 now_ns, now_ns, 0);
    if (plugin)
        report(function, *sequence, count, root);
    wait_for_all_ranks(function, (*sequence)++);
    standin_tool()->cause(STANDIN_FINISH);
    return ncclSuccess;
}

/* The rest keep the header's parameters, most of which mean nothing without data. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    const char *path = getenv("NCCL_PROFILER_PLUGIN");
    int mask;

    own_rank = rank;
    rank_count = nranks;
    wait_for_all_ranks("CommInitRank", 0);
    if (!path)
        return ncclSuccess;
    plugin = dlsym(dlopen(path, RTLD_NOW), "ncclProfiler_v4");
    rule(plugin &&
             plugin->init(&context, &mask, NULL, COMMUNICATOR_ID, nranks, nranks, rank, NULL) == 0,
         "the profiler plugin did not start");
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    if (plugin)
        plugin->finalize(context);
    return ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version)
{
    *version = NCCL_VERSION(2, 27, 7);
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return "the stand-in never fails";
}

#define COLLECTIVE(function, count, root, ...)                                      \
    ncclResult_t nccl##function(const void *sendbuff, void *recvbuff, size_t count, \
                                ncclDataType_t datatype, __VA_ARGS__)               \
    {                                                                               \
        static uint64_t sequence;                                                   \
                                                                                    \
        return run_collective(#function, &sequence, count, root);                   \
    }

#define DOES_NOTHING(name, ...)    \
    ncclResult_t name(__VA_ARGS__) \
    {                              \
        return ncclSuccess;        \
    }

/* clang-format off */
COLLECTIVE(AllReduce, count, 0, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
COLLECTIVE(AllGather, sendcount, 0, ncclComm_t comm, cudaStream_t stream)
COLLECTIVE(ReduceScatter, recvcount, 0, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
COLLECTIVE(Broadcast, count, root, int root, ncclComm_t comm, cudaStream_t stream)
COLLECTIVE(Reduce, count, root, ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
DOES_NOTHING(ncclGetUniqueId, ncclUniqueId *uniqueId)
DOES_NOTHING(ncclGroupStart, void)
DOES_NOTHING(ncclGroupEnd, void)
DOES_NOTHING(ncclSend, const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
             ncclComm_t comm, cudaStream_t stream)
DOES_NOTHING(ncclRecv, void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
             ncclComm_t comm, cudaStream_t stream)
/* clang-format on */
