/* A job that runs until a test says otherwise, by files in the working directory. In each numbered
 * step, every rank passes the first argument's number of bytes to the next.
 *
 *     stop    all ranks end
 *     stall   rank 1 stays away from the step while it is there
 *     rest    all ranks stay away
 *     die     rank 1 is killed */
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MAX_BYTES (4 << 20)

static char out[MAX_BYTES], in[MAX_BYTES];

static bool is_told(const char *order)
{
    return access(order, F_OK) == 0;
}

static void stay_away(const char *order)
{
    while (is_told(order))
        usleep(10000);
}

static void work(unsigned long step)
{
    nvtxRangePushEx(&(nvtxEventAttributes_t){
        .version = NVTX_VERSION,
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
        .payloadType = NVTX_PAYLOAD_TYPE_UNSIGNED_INT64,
        .payload.ullValue = step,
        .messageType = NVTX_MESSAGE_TYPE_ASCII,
        .message.ascii = "work",
    });
    usleep(20000);
    nvtxRangePop();
}

int main(int argc, char **argv)
{
    int bytes = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 8, rank, size;
    int orders[2] = {0};

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (unsigned long step = 0; !orders[0]; step++) {
        work(step);
        if (rank == 1 && is_told("die"))
            raise(SIGKILL);
        if (rank == 1)
            stay_away("stall");
        orders[0] = is_told("stop");
        orders[1] = is_told("rest");
        MPI_Allreduce(MPI_IN_PLACE, orders, 2, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        if (orders[1])
            stay_away("rest");
        MPI_Sendrecv(out, bytes, MPI_BYTE, (rank + 1) % size, 0, in, MAX_BYTES, MPI_BYTE,
                     (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
