/* The MPI calls of tests/fixtures/nsys, for four ranks. */
#include <mpi.h>

static char out[1 << 20], in[1 << 20];

static void collectives(MPI_Comm half)
{
    MPI_Allreduce(out, in, 100, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allgather(out, 10, MPI_CHAR, in, 10, MPI_CHAR, MPI_COMM_WORLD);
    MPI_Bcast(out, 77, MPI_CHAR, 1, MPI_COMM_WORLD);
    MPI_Reduce(out, in, 3, MPI_INT, MPI_SUM, 1, MPI_COMM_WORLD);
    MPI_Alltoall(out, 5, MPI_CHAR, in, 5, MPI_CHAR, MPI_COMM_WORLD);
    MPI_Barrier(half);
}

static void messages(MPI_Comm half, int before, int after)
{
    MPI_Request requests[2];
    int place;

    MPI_Comm_rank(half, &place);
    if (place)
        MPI_Send(out, 200000, MPI_CHAR, 0, 7, half);
    else
        MPI_Recv(in, 300000, MPI_CHAR, MPI_ANY_SOURCE, 7, half, MPI_STATUS_IGNORE);
    MPI_Irecv(in, 2000, MPI_CHAR, before, 3, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out, 1000, MPI_CHAR, after, 3, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Sendrecv(out, 11, MPI_CHAR, after, 4, in, 11, MPI_CHAR, before, 4, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    MPI_Request request;
    MPI_Comm half;
    int rank, size;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_split(MPI_COMM_WORLD, rank / 2, -rank, &half);
    for (int round = 0; round < 3; round++) {
        collectives(half);
        messages(half, (rank + size - 1) % size, (rank + 1) % size);
        MPI_Iallreduce(out, in, 9, MPI_INT, MPI_SUM, half, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Finalize();
    return 0;
}
