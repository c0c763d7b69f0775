/* Each rank reads and writes the next one's window, in every kind of epoch. Each call has a size of
 * its own. */
#include <mpi.h>

#include "tests/programs/cases.h"

static void epochs(void)
{
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, *base, in[64], out[64] = {0};
    MPI_Group everyone, targets, origins;
    MPI_Request request;
    MPI_Win win;

    MPI_Win_allocate(256 * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    base[0] = rank;
    MPI_Win_fence(0, win);
    MPI_Get(in, 2, MPI_INT, next, 0, 2, MPI_INT, win);
    MPI_Put(out, 3, MPI_INT, next, 64, 3, MPI_INT, win);
    MPI_Get(in, 2, MPI_INT, MPI_PROC_NULL, 0, 2, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    EXPECT(in[0] == next);

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, win);
    MPI_Get(in, 4, MPI_INT, next, 0, 4, MPI_INT, win);
    MPI_Put(out, 5, MPI_INT, next, 64, 5, MPI_INT, win);
    MPI_Win_flush_local(next, win);
    MPI_Win_unlock(next, win);

    MPI_Win_lock_all(0, win);
    MPI_Accumulate(out, 6, MPI_INT, next, 128, 6, MPI_INT, MPI_SUM, win);
    MPI_Get_accumulate(out, 7, MPI_INT, in, 7, MPI_INT, next, 128, 7, MPI_INT, MPI_SUM, win);
    MPI_Win_flush(next, win);
    MPI_Rget(in, 8, MPI_INT, next, 0, 8, MPI_INT, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Rput(out, 9, MPI_INT, next, 64, 9, MPI_INT, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Fetch_and_op(out, in, MPI_INT, next, 200, MPI_SUM, win);
    MPI_Win_unlock_all(win);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Comm_group(MPI_COMM_WORLD, &everyone);
    MPI_Group_incl(everyone, 1, &next, &targets);
    MPI_Group_incl(everyone, 1, &previous, &origins);
    MPI_Win_post(origins, 0, win);
    MPI_Win_start(targets, 0, win);
    MPI_Get(in, 10, MPI_INT, next, 0, 10, MPI_INT, win);
    MPI_Win_complete(win);
    MPI_Win_wait(win);
    MPI_Win_free(&win);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {CASE(epochs), {0}};
    return run_mpi_case(cases, argc, argv);
}
