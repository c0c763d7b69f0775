/* The jobs that bench/run traces. Each prints its figures as one JSON object. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <nvtx3/nvToolsExt.h>

#include "base/array.h"
#include "base/clock.h"
#include "bench/median.h"

#define ROUNDS 201
#define PER_ROUND 10000

static const char *const names[] = {"forward",           "backward",   "optimizer.step",
                                    "attention/softmax", "load batch", "layer_norm",
                                    "embedding lookup"};

static void two_clock_reads(int i)
{
    (void)i;
    clock_now_ns();
    clock_now_ns();
}

static void one_range(int i)
{
    nvtxRangePushA(names[i % ARRAY_LEN(names)]);
    nvtxRangePop();
}

static void one_allreduce(int i)
{
    MPI_Allreduce(MPI_IN_PLACE, &i, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
}

static void one_untraced_allreduce(int i)
{
    PMPI_Allreduce(MPI_IN_PLACE, &i, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
}

static void one_exchange(int i)
{
    MPI_Send(&i, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Recv(&i, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void one_untraced_exchange(int i)
{
    PMPI_Send(&i, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    PMPI_Recv(&i, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* The kinds take turns, so that all meet the same machine. Each gets its median round. */
static void costs(void)
{
    static const struct {
        const char *key;
        void (*once)(int i);
    } kinds[] = {
        {"two_clock_reads_ns", two_clock_reads}, {"range_ns", one_range},
        {"allreduce_ns", one_allreduce},         {"untraced_allreduce_ns", one_untraced_allreduce},
        {"exchange_ns", one_exchange},           {"untraced_exchange_ns", one_untraced_exchange},
    };
    static double times[ARRAY_LEN(kinds)][ROUNDS];

    for (int round = 0; round < ROUNDS; round++) {
        for (size_t kind = 0; kind < ARRAY_LEN(kinds); kind++) {
            int64_t start_ns = clock_now_ns();

            for (int i = 0; i < PER_ROUND; i++)
                kinds[kind].once(i);
            times[kind][round] = (double)(clock_now_ns() - start_ns) / PER_ROUND;
        }
        /* A dropped event is cheaper, so the agent gets time to keep up. */
        clock_sleep_ns(15 * NS_PER_MS);
    }
    for (size_t kind = 0; kind < ARRAY_LEN(kinds); kind++)
        printf("%c\"%s\": %.1f", kind ? ',' : '{', kinds[kind].key, median(times[kind], ROUNDS));
    puts("}");
}

/* A range every microsecond, for ten seconds. */
static void steady(void)
{
    const int count = 10000000;
    int64_t start_ns = clock_now_ns();

    for (int i = 0; i < count; i++) {
        one_range(i);
        while (clock_now_ns() - start_ns < i * NS_PER_US)
            continue;
    }
    printf("{\"ranges\": %d, \"seconds\": %.3f}\n", count,
           (double)(clock_now_ns() - start_ns) / 1e9);
}

/* Ten million events over all ranks: nested ranges, and a fifth of them communication. */
static void mixed(void)
{
    static char out[100000], in[sizeof(out)];
    int rank, size;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0; step < 10000000 / 25 / size; step++) {
        int bytes = step % 16 ? 8 + step % 1000 : (int)sizeof(out);
        MPI_Request requests[2];

        nvtxRangePushA("step");
        for (int i = 0; i < 19; i++)
            one_range(step + i);
        MPI_Irecv(in, sizeof(in), MPI_BYTE, (rank + size - 1) % size, 0, MPI_COMM_WORLD,
                  &requests[0]);
        MPI_Isend(out, bytes, MPI_BYTE, (rank + 1) % size, 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        one_allreduce(step);
        MPI_Barrier(MPI_COMM_WORLD);
        nvtxRangePop();
    }
    if (rank == 0)
        puts("{}");
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } jobs[] = {{"costs", costs}, {"steady", steady}, {"mixed", mixed}};

    for (size_t i = 0; argc == 2 && i < ARRAY_LEN(jobs); i++) {
        if (!strcmp(argv[1], jobs[i].name)) {
            MPI_Init(&argc, &argv);
            jobs[i].run();
            return MPI_Finalize();
        }
    }
    fputs("usage: workload costs|steady|mixed\n", stderr);
    return 2;
}
