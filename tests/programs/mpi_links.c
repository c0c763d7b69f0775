/* Large messages between hosts, for one rank on each. The second argument is how late receivers
 * are, in milliseconds. */
#include <mpi.h>
#include <unistd.h>

#include "tests/programs/cases.h"

#define WORLD MPI_COMM_WORLD
#define BYTES (4 << 20)

static char out[BYTES], in[2][BYTES];

static void pause_ms(long ms)
{
    usleep((useconds_t)ms * 1000);
}

/* Open MPI connects two ranks at their first message. */
static void connect_all(void)
{
    MPI_Alltoall(out, 4096, MPI_BYTE, in[0], 4096, MPI_BYTE, WORLD);
    memset(in, 1, sizeof(in));
    MPI_Barrier(WORLD);
}

static void each_pair(void (*receive)(int from))
{
    connect_all();
    for (int pair = 0; pair < size * size; pair++, MPI_Barrier(WORLD)) {
        int from = pair / size, to = pair % size;

        if (rank == from && from != to)
            MPI_Send(out, BYTES, MPI_BYTE, to, 0, WORLD);
        if (rank == to && from != to)
            receive(from);
    }
}

static void receive_late(int from)
{
    pause_ms(case_number);
    MPI_Recv(in[0], BYTES, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
}

static void receive_while_busy(int from)
{
    MPI_Request request;

    MPI_Irecv(in[0], BYTES, MPI_BYTE, from, 0, WORLD, &request);
    pause_ms(case_number);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void late_receivers(void)
{
    each_pair(receive_late);
}

static void busy_receivers(void)
{
    each_pair(receive_while_busy);
}

/* Rank 0 waits for ranks 1 and 2 in one call, and then rank 1 exchanges with 2 and 3 in one. */
static void shared_waits(void)
{
    MPI_Request requests[2];

    connect_all();
    if (rank == 0) {
        for (int i = 0; i < 2; i++)
            MPI_Irecv(in[i], BYTES, MPI_BYTE, i + 1, 0, WORLD, &requests[i]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    } else if (rank < 3) {
        MPI_Send(out, BYTES, MPI_BYTE, 0, 0, WORLD);
    }
    MPI_Barrier(WORLD);
    if (rank == 1)
        MPI_Sendrecv(out, BYTES, MPI_BYTE, 2, 0, in[0], BYTES, MPI_BYTE, 3, 0, WORLD,
                     MPI_STATUS_IGNORE);
    else if (rank == 2)
        receive_late(1);
    else if (rank == 3)
        MPI_Send(out, BYTES, MPI_BYTE, 1, 0, WORLD);
}

/* Ranks 2 and 3 exchange messages, and ranks 0 and 1 only all-reduce. */
static void messages_beside_collectives(void)
{
    MPI_Comm pair;

    connect_all();
    MPI_Comm_split(WORLD, rank / 2, rank, &pair);
    for (int i = 0; i < 12 && rank < 2; i++, pause_ms(50))
        MPI_Allreduce(out, in[0], BYTES, MPI_BYTE, MPI_BOR, pair);
    for (int i = 0; i < 3 && rank >= 2; i++) {
        if (rank == 2)
            MPI_Send(out, BYTES, MPI_BYTE, 3, 0, WORLD);
        else
            receive_late(2);
    }
    MPI_Barrier(WORLD);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE(late_receivers),
                                             CASE(busy_receivers),
                                             CASE(shared_waits),
                                             CASE(messages_beside_collectives),
                                             {0}};
    return run_mpi_case(cases, argc, argv);
}
