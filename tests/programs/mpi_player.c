/* Makes the MPI calls that script.RANK lists, right or wrong. A line is a verb and two numbers:
 * a peer (-1 for any) and a tag, or as the verb needs. Before each line it writes the verb to
 * at.RANK, so that a test knows where the rank really is. */
#include <mpi.h>
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_ITEMS (1 << 18)
#define MAX_REQUESTS 8

static MPI_Comm comm;
static MPI_Request requests[MAX_REQUESTS];
static int rank, posted, out[MAX_ITEMS], in[MAX_ITEMS];

static void tell(const char *verb)
{
    char path[32];

    snprintf(path, sizeof(path), "at.%d", rank);
    FILE *file = fopen(path, "w");
    if (!file)
        abort();
    fputs(verb, file);
    fclose(file);
}

static void await_gate(int number)
{
    char path[32];

    snprintf(path, sizeof(path), "gate.%d", number);
    while (access(path, F_OK) != 0)
        usleep(10000);
}

static void poll_last(void)
{
    for (int done = 0; !done; usleep(5000))
        MPI_Test(&requests[posted - 1], &done, MPI_STATUS_IGNORE);
}

#define ON(name, ...)            \
    if (!strcmp(verb, (name))) { \
        __VA_ARGS__;             \
        return;                  \
    }

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */
static void play(const char *verb, int a, int b)
{
    int from = a < 0 ? MPI_ANY_SOURCE : a;

    ON("split", MPI_Comm_split(MPI_COMM_WORLD, a, rank, &comm))
    ON("world", comm = MPI_COMM_WORLD)
    ON("dup", MPI_Comm_dup(comm, &comm))
    ON("barrier", MPI_Barrier(comm))
    ON("allreduce", MPI_Allreduce(out, in, a, MPI_INT, MPI_SUM, comm))
    ON("iallreduce", MPI_Iallreduce(out, in, a, MPI_INT, MPI_SUM, comm, &requests[posted++]))
    ON("bcast", MPI_Bcast(in, a, MPI_INT, b, comm))
    ON("send", MPI_Send(out, 1, MPI_INT, a, b, comm))
    ON("ssend", MPI_Ssend(out, 1, MPI_INT, a, b, comm))
    ON("recv", MPI_Recv(in, 1, MPI_INT, from, b, comm, MPI_STATUS_IGNORE))
    ON("irecv", MPI_Irecv(&in[posted], 1, MPI_INT, from, b, comm, &requests[posted]), posted++)
    ON("probe", MPI_Probe(from, b, comm, MPI_STATUS_IGNORE))
    ON("sendrecv", MPI_Sendrecv(out, MAX_ITEMS, MPI_INT, a, 0, in, MAX_ITEMS, MPI_INT, b, 0, comm,
                                MPI_STATUS_IGNORE))
    ON("wait", MPI_Wait(&requests[--posted], MPI_STATUS_IGNORE))
    ON("waitall", MPI_Waitall(a, &requests[posted -= a], MPI_STATUSES_IGNORE))
    ON("poll", poll_last())
    ON("range", nvtxRangePushA("load batch"))
    ON("gate", await_gate(a))
    ON("sleep", pause())
    ON("raise", raise(a))
    ON("exit", exit(a))
    ON("abort", MPI_Abort(MPI_COMM_WORLD, a))
    abort();
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

int main(int argc, char **argv)
{
    char line[64];

    MPI_Init(&argc, &argv);
    comm = MPI_COMM_WORLD;
    MPI_Comm_rank(comm, &rank);
    snprintf(line, sizeof(line), "script.%d", rank);
    FILE *script = fopen(line, "r");
    if (!script)
        abort();
    while (fgets(line, sizeof(line), script)) {
        char *rest = line;
        const char *verb = strsep(&rest, " ");
        int a = (int)strtol(rest, &rest, 10);

        tell(verb);
        play(verb, a, (int)strtol(rest, NULL, 10));
    }
    fclose(script);
    tell("finalize");
    return MPI_Finalize();
}
