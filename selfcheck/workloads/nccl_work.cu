/* nccl_work LIBNCCL SCENARIO: one rank of a job that does known NCCL operations, and prints what it
 * did. RANK and WORLD_SIZE place it, and the ranks meet through a file in the working directory.
 *
 * Every kind of operation has a size of its own, by which the checks find it. */
#include <nccl.h>

#include "selfcheck/workloads/work.h"

#define ID_FILE "nccl.id"
#define BUFFER_BYTES (64 * MIB)
#define LATE_MS 500

#define FUNCTION_TABLE(X) \
    X(ncclGetVersion)     \
    X(ncclGetErrorString) \
    X(ncclGetUniqueId)    \
    X(ncclCommInitRank)   \
    X(ncclCommDestroy)    \
    X(ncclGroupStart)     \
    X(ncclGroupEnd)       \
    X(ncclAllReduce)      \
    X(ncclAllGather)      \
    X(ncclReduceScatter)  \
    X(ncclBroadcast)      \
    X(ncclReduce)         \
    X(ncclSend)           \
    X(ncclRecv)

static struct {
#define X(name) decltype(&::name) name;
    FUNCTION_TABLE(X)
#undef X
} library;

static ncclResult_t nccl_result;

static const char *nccl_failure(void)
{
    return library.ncclGetErrorString(nccl_result);
}

#define NCCL(call) require(ncclSuccess == (nccl_result = library.call), #call, nccl_failure)

SPINNING_KERNEL(earlier)

static int rank, ranks;
static ncclComm_t comm;
static cudaStream_t stream;
static char *input, *output;

static int number_from(const char *variable, int otherwise)
{
    return getenv(variable) ? atoi(getenv(variable)) : otherwise;
}

static ncclUniqueId shared_id(void)
{
    ncclUniqueId id;
    FILE *file;

    if (rank == 0) {
        NCCL(ncclGetUniqueId(&id));
        file = fopen(ID_FILE ".new", "wb");
        require(file && fwrite(&id, sizeof(id), 1, file) == 1 && fclose(file) == 0 &&
                    rename(ID_FILE ".new", ID_FILE) == 0,
                ID_FILE, system_failure);
        return id;
    }
    for (int tries = 0; !(file = fopen(ID_FILE, "rb")) && tries < 6000; tries++)
        sleep_ms(10);
    require(file && fread(&id, sizeof(id), 1, file) == 1, ID_FILE, system_failure);
    fclose(file);
    return id;
}

static size_t floats(size_t size_bytes)
{
    return size_bytes / sizeof(float);
}

/* Waits for the operations, which are sized as in nccl-tests. */
static void tell(const char *mode, const char *op, size_t size_bytes, int count)
{
    CUDA(cudaStreamSynchronize(stream));
    FACT("operation", "'rank':%d,'mode':'%s','op':'%s','bytes':%zu,'count':%d", rank, mode, op,
         size_bytes, count);
}

static void all_reduce(size_t size_bytes, size_t offset_bytes = 0)
{
    NCCL(ncclAllReduce(input + offset_bytes, output + offset_bytes, floats(size_bytes), ncclFloat,
                       ncclSum, comm, stream));
}

static void broadcast(size_t size_bytes, int root, size_t offset_bytes = 0)
{
    NCCL(ncclBroadcast(input + offset_bytes, output + offset_bytes, floats(size_bytes), ncclFloat,
                       root, comm, stream));
}

static void send_to_next(size_t size_bytes)
{
    NCCL(ncclSend(input, floats(size_bytes), ncclFloat, (rank + 1) % ranks, comm, stream));
}

static void receive_from_previous(size_t size_bytes)
{
    NCCL(ncclRecv(output, floats(size_bytes), ncclFloat, (rank + ranks - 1) % ranks, comm, stream));
}

static void plain(void)
{
    const int count = 4;

    for (int i = 0; i < count; i++)
        all_reduce(16 * MIB);
    tell("plain", "allreduce", 16 * MIB, count);
    NCCL(ncclAllGather(input, output, floats(MIB), ncclFloat, comm, stream));
    tell("plain", "allgather", ranks * MIB, 1);
    NCCL(ncclReduceScatter(input, output, floats(MIB), ncclFloat, ncclSum, comm, stream));
    tell("plain", "reduce_scatter", ranks * MIB, 1);
    broadcast(3 * MIB, 0);
    tell("plain", "broadcast", 3 * MIB, 1);
    NCCL(ncclReduce(input, output, floats(3 * MIB), ncclFloat, ncclSum, 0, comm, stream));
    tell("plain", "reduce", 3 * MIB, 1);

    /* Outside a group a send waits for its receive, so the ring needs one rank to go first. */
    if (rank == 0)
        send_to_next(MIB);
    receive_from_previous(MIB);
    if (rank != 0)
        send_to_next(MIB);
    tell("plain", "send", MIB, 1);
    tell("plain", "recv", MIB, 1);
}

static void grouped(void)
{
    NCCL(ncclGroupStart());
    for (int i = 1; i <= 3; i++)
        all_reduce(i * MIB, i * 4 * MIB);
    NCCL(ncclGroupEnd());
    for (int i = 1; i <= 3; i++)
        tell("grouped", "allreduce", i * MIB, 1);

    NCCL(ncclGroupStart());
    send_to_next(2 * MIB);
    receive_from_previous(2 * MIB);
    NCCL(ncclGroupEnd());
    tell("grouped", "send", 2 * MIB, 1);
    tell("grouped", "recv", 2 * MIB, 1);
}

static void replayed(void)
{
    const int replays = 20;

    replay(stream, replays, [] {
        all_reduce(MIB / 2);
        all_reduce(MIB / 4);
    });
    tell("replayed", "allreduce", MIB / 2, replays);
    tell("replayed", "allreduce", MIB / 4, replays);
}

/* The size is close to that of earlier calls, so that NCCL needs no new connection, for which the
 * others would wait on the host. */
static void late(void)
{
    if (rank == ranks - 1)
        sleep_ms(LATE_MS);
    all_reduce(15 * MIB);
    tell("late", "allreduce", 15 * MIB, 1);
    FACT("late", "'rank':%d,'bytes':%zu,'delay_ns':%lld", ranks - 1, 15 * MIB, LATE_MS * NS_PER_MS);
}

static void operations(void)
{
    if (ranks == 1) {
        all_reduce(MIB);
        return;
    }
    plain();
    grouped();
    late();
    replayed();
}

static void all_to_all(size_t size_bytes)
{
    NCCL(ncclGroupStart());
    for (int peer = 0; peer < ranks; peer++) {
        NCCL(
            ncclSend(input + peer * size_bytes, floats(size_bytes), ncclFloat, peer, comm, stream));
        NCCL(ncclRecv(output + peer * size_bytes, floats(size_bytes), ncclFloat, peer, comm,
                      stream));
    }
    NCCL(ncclGroupEnd());
}

/* From NCCL 2.29, each of these broadcasts can leave a profiler that times channels waiting in the
 * next all-reduce for ever, which shows when the communicator is destroyed. 64 more operations
 * would free it, so few follow. */
static void teardown(void)
{
    all_to_all(MIB / 16);
    for (int i = 0; i < 3; i++)
        all_reduce(MIB);
    tell("plain", "allreduce", MIB, 3);
    broadcast(3 * MIB, 0);
    tell("plain", "broadcast", 3 * MIB, 1);
    all_reduce(2 * MIB);
    tell("plain", "allreduce", 2 * MIB, 1);

    NCCL(ncclGroupStart());
    for (int root = 0; root < ranks; root++)
        broadcast(MIB / 2, root, root * MIB);
    NCCL(ncclGroupEnd());
    tell("grouped", "broadcast", MIB / 2, ranks);
    all_reduce(3 * MIB);
    tell("plain", "allreduce", 3 * MIB, 1);

    replay(stream, 3, [] { broadcast(2 * MIB, 0); });
    tell("replayed", "broadcast", 2 * MIB, 3);
    all_reduce(4 * MIB);
    tell("plain", "allreduce", 4 * MIB, 1);
}

/* The last rank stays away from an all-reduce until it is told to stop. The others queue it behind
 * kernels that still run, so that CUPTI holds their records back with that of the hung one. */
static void hang(void)
{
    const int count = 10;

    load(earlier);
    all_reduce(MIB);
    CUDA(cudaStreamSynchronize(stream));
    if (rank == ranks - 1) {
        FACT("absent", "'rank':%d", rank);
        while (!is_told_to_stop())
            sleep_ms(10);
    } else {
        for (int i = 0; i < count; i++)
            earlier<<<1, 1, 0, stream>>>(10 * NS_PER_MS);
        CUDA(cudaGetLastError());
        FACT("finished", "'rank':%d,'name':'earlier','count':%d", rank, count);
    }
    all_reduce(MIB);
}

static void join(const char *path)
{
    void *handle = open_library(path);
    int version, devices;

#define X(name) library.name = FUNCTION(handle, name);
    FUNCTION_TABLE(X)
#undef X
    rank = number_from("RANK", 0);
    ranks = number_from("WORLD_SIZE", 1);
    NCCL(ncclGetVersion(&version));
    FACT("nccl", "'rank':%d,'version':%d", rank, version);
    CUDA(cudaGetDeviceCount(&devices));
    CUDA(cudaSetDevice(rank % devices));
    stream = new_stream();
    input = device_memory(BUFFER_BYTES);
    output = device_memory(BUFFER_BYTES);
    NCCL(ncclCommInitRank(&comm, ranks, shared_id(), rank));
}

static void leave(void)
{
    const char *setting = getenv("NCCL_ALLGATHERV_ENABLE");

    CUDA(cudaStreamSynchronize(stream));
    /* The proxy thread reports an operation's end a moment after the GPU has reached it. */
    sleep_ms(100);
    long long start_ns = raw_ns();
    NCCL(ncclCommDestroy(comm));
    nvtxMarkA("workload ends");
    FACT("destroyed", "'rank':%d,'took_ns':%lld,'allgatherv':'%s'", rank, raw_ns() - start_ns,
         setting ? setting : "unset");
}

static const scenario scenarios[] = {
    {"operations", operations},
    {"teardown", teardown},
    {"hang", hang},
};

int main(int argc, char **argv)
{
    for (const scenario &known : scenarios) {
        if (argc == 3 && !strcmp(argv[2], known.name)) {
            join(argv[1]);
            known.run();
            leave();
            return EXIT_SUCCESS;
        }
    }
    fprintf(stderr, "usage: nccl_work LIBNCCL SCENARIO    (clustertrace-selfcheck runs this)\n");
    return 2;
}
