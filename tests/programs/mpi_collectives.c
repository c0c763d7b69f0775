/* Collectives and communicators, for 4 ranks. */
#include <mpi.h>

#include "tests/programs/cases.h"

#define WORLD MPI_COMM_WORLD

static int out[1024], in[1024];
static const int counts[] = {1, 2, 3, 4}, offsets[] = {0, 10, 20, 30},
                 byte_offsets[] = {0, 40, 80, 120};

/* Runs the blocking form and then the non-blocking one. */
#define BOTH(blocking, immediate, ...)          \
    do {                                        \
        MPI_Request request;                    \
        MPI_##blocking(__VA_ARGS__);            \
        MPI_##immediate(__VA_ARGS__, &request); \
        MPI_Wait(&request, MPI_STATUS_IGNORE);  \
    } while (0)

static void every_operation(void)
{
    const int mine[] = {rank + 1, rank + 1, rank + 1, rank + 1};
    const MPI_Datatype types[] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT};
    /* What is not significant on a rank may be anything. */
    MPI_Datatype root_type = rank == 2 ? MPI_INT : (MPI_Datatype)(void *)out;
    const int *root_counts = rank == 2 ? counts : (const int *)WORLD + 100000000;

    out[0] = rank;
    BOTH(Barrier, Ibarrier, WORLD);
    BOTH(Bcast, Ibcast, in, 5, MPI_INT, 2, WORLD);
    BOTH(Reduce, Ireduce, out, in, 6, MPI_INT, MPI_SUM, 2, WORLD);
    BOTH(Allreduce, Iallreduce, out, in, 7, MPI_INT, MPI_SUM, WORLD);
    EXPECT(in[0] == 6);
    BOTH(Scan, Iscan, out, in, 8, MPI_INT, MPI_SUM, WORLD);
    BOTH(Exscan, Iexscan, out, in, 9, MPI_INT, MPI_SUM, WORLD);
    BOTH(Reduce_scatter_block, Ireduce_scatter_block, out, in, 3, MPI_INT, MPI_SUM, WORLD);
    BOTH(Reduce_scatter, Ireduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
    BOTH(Gather, Igather, out, 4, MPI_INT, in, 4, root_type, 2, WORLD);
    BOTH(Gatherv, Igatherv, out, rank + 1, MPI_INT, in, root_counts, offsets, root_type, 2, WORLD);
    BOTH(Scatter, Iscatter, out, 5, root_type, in, 5, MPI_INT, 2, WORLD);
    BOTH(Scatterv, Iscatterv, out, root_counts, offsets, root_type, in, rank + 1, MPI_INT, 2,
         WORLD);
    BOTH(Allgather, Iallgather, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 6, MPI_INT, WORLD);
    BOTH(Allgatherv, Iallgatherv, out, rank + 1, MPI_INT, in, counts, offsets, MPI_INT, WORLD);
    BOTH(Alltoall, Ialltoall, MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 7, MPI_INT, WORLD);
    BOTH(Alltoallv, Ialltoallv, out, counts, offsets, MPI_INT, in, mine, offsets, MPI_INT, WORLD);
    BOTH(Alltoallw, Ialltoallw, out, mine, byte_offsets, types, in, counts, byte_offsets, types,
         WORLD);
}

static void neighbours(void)
{
    MPI_Comm ring;

    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
    BOTH(Neighbor_allgather, Ineighbor_allgather, out, 3, MPI_INT, in, 3, MPI_INT, ring);
    BOTH(Neighbor_alltoall, Ineighbor_alltoall, out, 5, MPI_INT, in, 5, MPI_INT, ring);
    MPI_Comm_free(&ring);
}

/* A collective and a message from the first member to the last, both of `items` integers. */
static void use(MPI_Comm comm, int items)
{
    int place, members;

    if (comm == MPI_COMM_NULL)
        return;
    MPI_Comm_rank(comm, &place);
    MPI_Comm_size(comm, &members);
    MPI_Allreduce(out, in, items, MPI_INT, MPI_SUM, comm);
    if (place == 0)
        MPI_Send(out, items, MPI_INT, members - 1, 0, comm);
    if (place == members - 1)
        MPI_Recv(in, items, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
}

static void communicators(void)
{
    MPI_Group everyone, some;
    MPI_Request request;
    MPI_Comm comm, twin;

    MPI_Comm_split(WORLD, rank % 2, -rank, &comm);
    MPI_Comm_dup(comm, &twin);
    use(comm, 1);
    use(twin, 2);
    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_incl(everyone, 3, (int[]){3, 0, 1}, &some);
    MPI_Comm_create(WORLD, some, &comm);
    use(comm, 3);
    if (rank != 2) {
        MPI_Comm_create_group(WORLD, some, 0, &comm);
        use(comm, 4);
    }
    /* After one that rank 2 took no part in. */
    MPI_Comm_dup(WORLD, &comm);
    use(comm, 5);
    MPI_Comm_idup(WORLD, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    use(comm, 6);
}

static void intercommunicator(void)
{
    MPI_Comm side, bridge, merged;
    int alone = rank == 3;

    MPI_Comm_split(WORLD, alone, rank, &side);
    MPI_Intercomm_create(side, 0, WORLD, alone ? 0 : 3, 0, &bridge);
    if (rank == 1)
        MPI_Send(out, 1, MPI_INT, 0, 0, bridge);
    if (alone)
        MPI_Recv(in, 1, MPI_INT, 1, 0, bridge, MPI_STATUS_IGNORE);
    MPI_Bcast(in, 2, MPI_INT, alone ? 0 : rank ? MPI_PROC_NULL : MPI_ROOT, bridge);
    MPI_Intercomm_merge(bridge, !alone, &merged);
    use(merged, 3);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(every_operation), CASE(neighbours), CASE(communicators), CASE(intercommunicator), {0},
    };

    return run_mpi_case(cases, argc, argv);
}
