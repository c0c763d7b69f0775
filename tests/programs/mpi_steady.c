/* mpi_steady RANGES PAUSE_US [STEPS]: a job to inflict faults on. Each step has so many numbered
 * ranges, a message to the next rank and an all-reduce, whose results it checks.
 *
 * It shares progress.RANK with the test: the steps and ranges that it has finished, which survive
 * its death, and then an order. */
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include <nvtx3/nvToolsExt.h>

#include "tests/programs/cases.h"

enum order {
    GO_ON,
    FINISH,
    CRASH,
    ABORT,
    HANG,
};

static struct progress {
    _Atomic int64_t steps, ranges, pid, order;
} * progress;

static void share_progress(void)
{
    char name[32];

    snprintf(name, sizeof(name), "progress.%d", rank);
    int fd = open(name, O_RDWR | O_CREAT, 0600);

    EXPECT(fd >= 0 && ftruncate(fd, sizeof(*progress)) == 0);
    progress = mmap(NULL, sizeof(*progress), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    EXPECT(progress != MAP_FAILED);
    progress->pid = getpid();
    close(fd);
}

static void work(long ranges)
{
    nvtxEventAttributes_t attributes = {.version = NVTX_VERSION,
                                        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                        .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                        .message.ascii = "work",
                                        .payloadType = NVTX_PAYLOAD_TYPE_INT64};

    for (long i = 0; i < ranges; i++) {
        attributes.payload.llValue = progress->ranges;
        /* Which does not compress, so that few ranges fill a cap. */
        attributes.category = (uint32_t)random();
        nvtxRangePushEx(&attributes);
        nvtxRangePop();
        progress->ranges++;
    }
}

static void obey(void)
{
    if (progress->order == CRASH)
        *(volatile int *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1;
    if (progress->order == ABORT)
        MPI_Abort(MPI_COMM_WORLD, 7);
    while (progress->order == HANG)
        usleep(10000);
}

/* Returns whether any rank was told to finish. The message's size tells its step. */
static int64_t exchange(int64_t step)
{
    static char out[1000], in[1000];
    int64_t mine[2] = {step + rank, progress->order == FINISH}, sums[2];
    int bytes = (int)(step % 1000) + 1, before = (rank + size - 1) % size;

    out[bytes - 1] = (char)rank;
    MPI_Sendrecv(out, bytes, MPI_BYTE, (rank + 1) % size, 0, in, bytes, MPI_BYTE, before, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(mine, sums, 2, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    EXPECT(in[bytes - 1] == (char)before && sums[0] == step * size + size * (size - 1) / 2);
    return sums[1];
}

int main(int argc, char **argv)
{
    EXPECT(argc >= 3);
    long ranges = strtol(argv[1], NULL, 10), pause_us = strtol(argv[2], NULL, 10);
    long steps = argc > 3 ? strtol(argv[3], NULL, 10) : -1;
    char name[32];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    share_progress();
    for (int64_t done = 0; !done && progress->steps != steps; progress->steps++) {
        snprintf(name, sizeof(name), "step %lld", (long long)progress->steps);
        nvtxRangePushA(name);
        work(ranges);
        obey();
        usleep((useconds_t)pause_us);
        done = exchange(progress->steps);
        nvtxRangePop();
    }
    printf("rank %d is right after %lld steps\n", rank, (long long)progress->steps);
    return MPI_Finalize();
}
