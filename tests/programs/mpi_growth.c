/* Jobs that give the probe ever more to remember: mpi_growth CASE COUNT. Each rank prints by how
 * much its heap has grown. Then, in a range "afterwards", rank 0 sends a few messages. */
#include <malloc.h>
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>

#include "tests/programs/cases.h"

#define WORLD MPI_COMM_WORLD

static char data[1000];
static long heap_at_start;

static long heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return (long)(heap.uordblks + heap.hblkhd);
}

static void start_measuring(void)
{
    MPI_Barrier(WORLD);
    heap_at_start = heap_bytes();
}

static void print_growth(void)
{
    printf("%ld\n", heap_bytes() - heap_at_start);
}

static void pass(int bytes, int tag, MPI_Comm comm)
{
    if (rank == 0)
        MPI_Send(data, bytes, MPI_BYTE, 1, tag, comm);
    else
        MPI_Recv(data, sizeof(data), MPI_BYTE, 0, tag, comm, MPI_STATUS_IGNORE);
}

/* Keeps MPI's own queue of unexpected messages short. */
static void keep_pace(long done)
{
    if (done % 100 == 0)
        MPI_Barrier(WORLD);
}

static void afterwards(MPI_Comm comm, int tag)
{
    nvtxRangePushA("afterwards");
    for (int bytes = 1; bytes <= 20; bytes++)
        pass(bytes, tag, comm);
    nvtxRangePop();
}

static void freed_communicators(void)
{
    MPI_Comm child, grandchild;

    start_measuring();
    for (long i = 0; i < case_number; i++) {
        MPI_Comm_dup(MPI_COMM_SELF, &child);
        MPI_Comm_dup(child, &grandchild);
        MPI_Comm_free(&grandchild);
        MPI_Comm_free(&child);
    }
    print_growth();
    MPI_Comm_dup(WORLD, &child);
    afterwards(child, 0);
}

/* Only rank 0 runs out of room, so the ranks differ in what they know of the last two. */
static void kept_communicators(void)
{
    MPI_Comm *kept = calloc((size_t)case_number + 1, sizeof(MPI_Comm)), unknown, later;

    start_measuring();
    for (long i = 0; rank == 0 && i < case_number; i++)
        MPI_Comm_dup(MPI_COMM_SELF, &kept[i]);
    print_growth();
    MPI_Comm_dup(WORLD, &unknown);
    for (long i = 0; rank == 0 && i < case_number; i++)
        MPI_Comm_free(&kept[i]);
    free(kept);
    MPI_Comm_dup(WORLD, &later);
    afterwards(unknown, 1);
    afterwards(later, 0);
}

static void use_tags(int stride)
{
    start_measuring();
    for (int i = 0; i < 20; i++)
        pass(1, 0, WORLD);
    for (long i = 0; i < case_number; i++) {
        pass(1, (int)i * stride, WORLD);
        keep_pace(i);
    }
    print_growth();
    afterwards(WORLD, 0);
    afterwards(WORLD, (int)case_number * stride);
}

static void consecutive_tags(void)
{
    use_tags(1);
}

static void scattered_tags(void)
{
    use_tags(16);
}

/* A wildcard takes the first message, and is waited for only after all the others. */
static void open_wildcard(void)
{
    static char first[1000];
    MPI_Request request = MPI_REQUEST_NULL;

    start_measuring();
    if (rank == 0)
        MPI_Send(data, 999, MPI_BYTE, 1, 0, WORLD);
    else
        MPI_Irecv(first, sizeof(first), MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    for (long i = 0; i < case_number; i++) {
        pass(1, (int)i % 2, WORLD);
        keep_pace(i);
    }
    print_growth();
    afterwards(WORLD, 0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void open_requests(void)
{
    MPI_Request *requests = calloc((size_t)case_number + 1, sizeof(MPI_Request));
    MPI_Comm crowded;

    MPI_Comm_dup(WORLD, &crowded);
    start_measuring();
    for (long i = 0; rank == 1 && i < case_number; i++)
        MPI_Irecv(data, 1, MPI_BYTE, 0, 1, crowded, &requests[i]);
    print_growth();
    MPI_Barrier(WORLD);
    for (long i = 0; i < case_number; i++) {
        if (rank == 0)
            MPI_Send(data, 1, MPI_BYTE, 1, 1, crowded);
        else
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    }
    free(requests);
    afterwards(crowded, 1);
    afterwards(WORLD, 0);
}

static void open_puts(void)
{
    MPI_Win win;
    char *base;

    MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &base, &win);
    MPI_Win_lock_all(0, win);
    start_measuring();
    for (long i = 0; i < case_number; i++)
        MPI_Put(data, 1, MPI_BYTE, !rank, 0, 1, MPI_BYTE, win);
    print_growth();
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    afterwards(WORLD, 0);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(freed_communicators), CASE(kept_communicators),
        CASE(consecutive_tags),    CASE(scattered_tags),
        CASE(open_wildcard),       CASE(open_requests),
        CASE(open_puts),           {0},
    };

    return run_mpi_case(cases, argc, argv);
}
