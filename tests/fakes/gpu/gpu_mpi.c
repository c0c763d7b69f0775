/* Two ranks exchange data in each kind of memory. A message's tag says which. */
#include <mpi.h>

#include "tests/fakes/gpu/rule.h"
#include "tests/fakes/gpu/standin.h"

#define COUNT 16

enum tag {
    TAG_BEFORE_CUDA,
    TAG_DEVICE,
    TAG_MIG,
    TAG_PINNED,
    TAG_PAGEABLE,
};

static void pass_on(int rank, int *buffer, enum tag tag)
{
    buffer[0] = rank == 0 ? 100 + (int)tag : -1;
    if (rank == 0)
        MPI_Send(buffer, COUNT, MPI_INT, 1, tag, MPI_COMM_WORLD);
    else
        MPI_Recv(buffer, COUNT, MPI_INT, 0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    rule(buffer[0] == 100 + (int)tag, "a message arrived changed");
}

int main(int argc, char **argv)
{
    int rank, pageable[COUNT] = {0};

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    pass_on(rank, pageable, TAG_BEFORE_CUDA);
    cuInit(0);
    pass_on(rank, standin_device_memory(rank), TAG_DEVICE);
    pass_on(rank, standin_device_memory(STANDIN_MIG_DEVICE), TAG_MIG);
    pass_on(rank, standin_pinned_memory(), TAG_PINNED);
    pass_on(rank, pageable, TAG_PAGEABLE);
    MPI_Allreduce(MPI_IN_PLACE, standin_device_memory(rank), COUNT, MPI_INT, MPI_SUM,
                  MPI_COMM_WORLD);
    MPI_Finalize();
    return 0;
}
