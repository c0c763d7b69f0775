#include "examples/train/hosts.h"

#include <mpi.h>
#include <stdlib.h>

#include "examples/train/fail.h"

/* Hosts are numbered in the order of their lowest ranks. */
struct hosts {
    int count;
    int own;
    int local_rank;
    int ranks;
    int *host_of_rank;
};

struct hosts *hosts_create(void)
{
    struct hosts *hosts = allocate_or_fail(1, sizeof(*hosts));
    int rank, lowest;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &hosts->ranks);

    MPI_Comm local;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &local);
    MPI_Comm_rank(local, &hosts->local_rank);
    MPI_Allreduce(&rank, &lowest, 1, MPI_INT, MPI_MIN, local);
    MPI_Comm_free(&local);

    /* Gather each rank's lowest neighbour, and replace it with that neighbour's host. */
    int *host = allocate_or_fail(hosts->ranks, sizeof(*host));
    MPI_Allgather(&lowest, 1, MPI_INT, host, 1, MPI_INT, MPI_COMM_WORLD);
    for (int i = 0; i < hosts->ranks; i++)
        host[i] = host[i] == i ? hosts->count++ : host[host[i]];
    hosts->host_of_rank = host;
    hosts->own = host[rank];
    return hosts;
}

void hosts_destroy(struct hosts *hosts)
{
    if (!hosts)
        return;
    free(hosts->host_of_rank);
    free(hosts);
}

int hosts_count(const struct hosts *hosts)
{
    return hosts->count;
}

int hosts_local_rank(const struct hosts *hosts)
{
    return hosts->local_rank;
}

int hosts_source(const struct hosts *hosts, int round)
{
    int host = (hosts->own + round % hosts->count) % hosts->count;
    int epoch = round / hosts->count;

    /* Each epoch moves on by one of that host's ranks, wrapping around, as hosts differ in size. */
    int skip = hosts->local_rank + 1 + epoch;
    for (int rank = 0;; rank = (rank + 1) % hosts->ranks) {
        if (hosts->host_of_rank[rank] == host && skip-- == 0)
            return rank;
    }
}

/* Following "reads from" leads around a cycle of hosts. Neighbours on it alternate between two
 * turns, counting from its lowest host. An odd cycle needs a third turn where its ends meet. */
int hosts_turn(const struct hosts *hosts, int round)
{
    int shift = round % hosts->count;
    int length = 0, lowest = hosts->own, to_lowest = 0;
    int host = hosts->own;
    do {
        if (host < lowest) {
            lowest = host;
            to_lowest = length;
        }
        host = (host + shift) % hosts->count;
        length++;
    } while (host != hosts->own);
    return length % 2 == 1 && to_lowest == length - 1 ? 2 : to_lowest % 2;
}
