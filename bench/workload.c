/* The jobs that bench/run traces. Each prints its figures as one JSON object. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <nvtx3/nvToolsExt.h>

#include "base/array.h"
#include "base/clock.h"
#include "base/median.h"

#ifdef WITH_LTTNG
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "bench/tracepoints.h"
#endif

#define ROUNDS 201

static int own_rank;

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

#ifdef WITH_LTTNG
static void two_tracepoints(int i)
{
    lttng_ust_tracepoint(workload, push, names[i % ARRAY_LEN(names)]);
    lttng_ust_tracepoint(workload, pop);
}
#endif

static void one_allreduce(int i)
{
    MPI_Allreduce(MPI_IN_PLACE, &i, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
}

static void one_untraced_allreduce(int i)
{
    PMPI_Allreduce(MPI_IN_PLACE, &i, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
}

static void round_trip(__typeof__(&MPI_Send) send, __typeof__(&MPI_Recv) receive, int value)
{
    if (own_rank == 0)
        send(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    receive(&value, 1, MPI_INT, !own_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (own_rank == 1)
        send(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
}

static void one_round_trip(int i)
{
    round_trip(MPI_Send, MPI_Recv, i);
}

static void one_untraced_round_trip(int i)
{
    round_trip(PMPI_Send, PMPI_Recv, i);
}

struct kind {
    const char *key;
    void (*once)(int i);
    double times[ROUNDS];
};

/* The kinds take turns, so that all meet the same machine. Each gets its median round. */
static void take_turns(struct kind *kinds, size_t count, int per_round)
{
    for (int round = 0; round < ROUNDS; round++) {
        for (struct kind *kind = kinds; kind < kinds + count; kind++) {
            PMPI_Barrier(MPI_COMM_WORLD);
            int64_t start_ns = clock_now_ns();

            for (int i = 0; i < per_round; i++)
                kind->once(i);
            kind->times[round] = (double)(clock_now_ns() - start_ns) / per_round;
        }
        /* A dropped event is cheaper, so the tracer gets time to keep up. */
        clock_sleep_ns(5 * NS_PER_MS);
    }
    if (own_rank != 0)
        return;
    for (size_t i = 0; i < count; i++)
        printf("%c\"%s\": %.1f", i ? ',' : '{', kinds[i].key,
               median_of_reals(kinds[i].times, ROUNDS));
    puts("}");
}

static void ranges(void)
{
    static struct kind kinds[] = {
        {.key = "two_clock_reads_ns", .once = two_clock_reads},
        {.key = "range_ns", .once = one_range},
#ifdef WITH_LTTNG
        {.key = "two_tracepoints_ns", .once = two_tracepoints},
#endif
    };

    take_turns(kinds, ARRAY_LEN(kinds), 10000);
}

/* For two ranks. Tracers wrap only the functions without the P. */
static void messages(void)
{
    static struct kind kinds[] = {
        {.key = "two_clock_reads_ns", .once = two_clock_reads},
        {.key = "allreduce_ns", .once = one_allreduce},
        {.key = "untraced_allreduce_ns", .once = one_untraced_allreduce},
        {.key = "round_trip_ns", .once = one_round_trip},
        {.key = "untraced_round_trip_ns", .once = one_untraced_round_trip},
    };

    take_turns(kinds, ARRAY_LEN(kinds), 1000);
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
    } jobs[] = {{"ranges", ranges}, {"messages", messages}, {"steady", steady}, {"mixed", mixed}};

    for (size_t i = 0; argc == 2 && i < ARRAY_LEN(jobs); i++) {
        if (!strcmp(argv[1], jobs[i].name)) {
            MPI_Init(&argc, &argv);
            MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
            jobs[i].run();
            return MPI_Finalize();
        }
    }
    fputs("usage: workload ranges|messages|steady|mixed\n", stderr);
    return 2;
}
