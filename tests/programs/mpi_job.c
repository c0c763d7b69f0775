/* Training jobs in which a fault can be planted: mpi_job CASE [LATE_MS [LATE_RANK [STEPS]]]. Ranks
 * sleep instead of computing, so that many fit on few cores. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/programs/cases.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) ((void)(name))
#define nvtxRangePop() ((void)0)
#endif

#define WORLD MPI_COMM_WORLD
#define WORK_MS 100
#define HALO_BYTES (1 << 20)
#define GRADIENTS (1 << 19)
#define MICRO_BATCHES 4

static float out[GRADIENTS], in[GRADIENTS];
static long late_rank = 1, steps = 8;

static void work(const char *name, long ms)
{
    nvtxRangePushA(name);
    usleep((useconds_t)ms * 1000);
    nvtxRangePop();
}

static void prepare(void)
{
    work("augment", rank == late_rank ? case_number : 0);
}

static void reduce(int count, MPI_Comm group)
{
    MPI_Allreduce(out, in, count, MPI_FLOAT, MPI_SUM, group);
}

/* Rank 0 prints how long a step took, after the first. */
static void train(void (*step)(void))
{
    double began = 0;

    MPI_Alltoall(out, 4096, MPI_BYTE, in, 4096, MPI_BYTE, WORLD);
    for (long i = 0; i < steps; i++) {
        began = i == 1 ? MPI_Wtime() : began;
        nvtxRangePushA("step");
        prepare();
        step();
        nvtxRangePop();
    }
    if (rank == 0)
        printf("{\"step_ns\": %.0f}\n", (MPI_Wtime() - began) * 1e9 / (double)(steps - 1));
}

static void data_step(void)
{
    work("compute", WORK_MS);
    reduce(GRADIENTS, WORLD);
}

static void halo_step(void)
{
    work("compute", WORK_MS);
    MPI_Sendrecv(out, HALO_BYTES, MPI_BYTE, (rank + 1) % size, 0, in, HALO_BYTES, MPI_BYTE,
                 (rank + size - 1) % size, 0, WORLD, MPI_STATUS_IGNORE);
    reduce(1024, WORLD);
}

static void receive_from(int source)
{
    if (source >= 0 && source < size)
        MPI_Recv(in, 1024, MPI_FLOAT, source, 0, WORLD, MPI_STATUS_IGNORE);
}

static void send_to(int destination)
{
    if (destination >= 0 && destination < size)
        MPI_Send(out, 1024, MPI_FLOAT, destination, 0, WORLD);
}

static void chain_step(void)
{
    work("compute", WORK_MS);
    receive_from(rank - 1);
    work("relay", 10);
    send_to(rank + 1);
    reduce(1024, WORLD);
}

static MPI_Comm tensor_group, data_group;

/* The second stage has half as much work again as the first. */
static void pipeline_step(void)
{
    int width = size / 2, stage = rank / width;

    for (int pass = 0; pass < 2 * MICRO_BATCHES; pass++) {
        int ahead = pass < MICRO_BATCHES ? width : -width;

        receive_from(rank - ahead);
        work(ahead > 0 ? "forward" : "backward", stage ? 45 : 30);
        reduce(1024, tensor_group);
        send_to(rank + ahead);
    }
    reduce(4096, data_group);
    reduce(1, WORLD);
}

static void data(void)
{
    train(data_step);
}

static void halo(void)
{
    train(halo_step);
}

static void chain(void)
{
    train(chain_step);
}

/* Tensor x pipeline x data parallel: 2 x 2 x the rest. */
static void pipeline(void)
{
    EXPECT(size % 4 == 0);
    MPI_Comm_split(WORLD, rank / 2, rank, &tensor_group);
    MPI_Comm_split(WORLD, rank / (size / 2) * 2 + rank % 2, rank, &data_group);
    train(pipeline_step);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(data), CASE(halo), CASE(chain), CASE(pipeline), {0}};

    late_rank = argc > 3 ? strtol(argv[3], NULL, 10) : late_rank;
    steps = argc > 4 ? strtol(argv[4], NULL, 10) : steps;
    return run_mpi_case(cases, argc, argv);
}
