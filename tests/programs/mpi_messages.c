/* Point-to-point cases. Messages that could be confused have different sizes, so a wrong pairing
 * cannot go unseen. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>

#include "tests/programs/cases.h"

#define WORLD MPI_COMM_WORLD
#define LARGE 200000
#define COUNT 40

static char out[LARGE + 4096], in[COUNT][LARGE + 4096];

static int received_bytes(const MPI_Status *status)
{
    int bytes;

    MPI_Get_count(status, MPI_BYTE, &bytes);
    return bytes;
}

static void receive_into(int slot, int source, int tag, MPI_Request *request)
{
    MPI_Irecv(in[slot], sizeof(in[slot]), MPI_BYTE, source, tag, WORLD, request);
}

static void send_modes(void)
{
    static char attached[4096];
    MPI_Request requests[8];

    if (rank == 1) {
        for (int i = 0; i < 8; i++)
            receive_into(i, 0, 0, &requests[i]);
    }
    MPI_Barrier(WORLD);
    if (rank == 1) {
        MPI_Waitall(8, requests, MPI_STATUSES_IGNORE);
        return;
    }
    MPI_Buffer_attach(attached, sizeof(attached));
    MPI_Send(out, 1, MPI_BYTE, 1, 0, WORLD);
    MPI_Ssend(out, 2, MPI_BYTE, 1, 0, WORLD);
    MPI_Rsend(out, 3, MPI_BYTE, 1, 0, WORLD);
    MPI_Bsend(out, 4, MPI_BYTE, 1, 0, WORLD);
    MPI_Isend(out, 5, MPI_BYTE, 1, 0, WORLD, &requests[0]);
    MPI_Issend(out, 6, MPI_BYTE, 1, 0, WORLD, &requests[1]);
    MPI_Irsend(out, 7, MPI_BYTE, 1, 0, WORLD, &requests[2]);
    MPI_Ibsend(out, 8, MPI_BYTE, 1, 0, WORLD, &requests[3]);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

/* Returns how many it completed. */
static int complete_somehow(int way, int count, MPI_Request *requests)
{
    int at[COUNT], done = 0, last = count - 1;
    MPI_Status statuses[COUNT], *wanted = way / 8 % 2 ? statuses : MPI_STATUSES_IGNORE;

    while (last > 0 && requests[last] == MPI_REQUEST_NULL)
        last--;
    switch (way % 8) {
    case 0:
        MPI_Wait(&requests[last], wanted);
        return 1;
    case 1:
        MPI_Test(&requests[last], &done, wanted);
        return done;
    case 2:
        MPI_Waitall(count, requests, wanted);
        return count;
    case 3:
        MPI_Testall(count, requests, &done, wanted);
        return done * count;
    case 4:
        MPI_Waitany(count, requests, at, wanted);
        return 1;
    case 5:
        MPI_Testany(count, requests, at, &done, wanted);
        return done;
    case 6:
        MPI_Waitsome(count, requests, &done, at, wanted);
        return done;
    default:
        MPI_Testsome(count, requests, &done, at, wanted);
        return done;
    }
}

/* Every wait and test call, with and without statuses, on small and large messages. */
static void completions(void)
{
    for (int way = 0; way < 16; way++) {
        MPI_Request requests[COUNT];

        for (int i = 0; i < COUNT; i++) {
            int bytes = way * COUNT + i + (i % 8 ? 0 : LARGE);

            if (rank == 0)
                MPI_Send(out, bytes, MPI_BYTE, 1, 0, WORLD);
            else
                receive_into(i, 0, 0, &requests[i]);
        }
        for (int done = 0; rank == 1 && done < COUNT;)
            done += complete_somehow(way, COUNT, requests);
    }
}

/* Sends so small that they complete at once, in every wait and test call, and then freed. */
static void *send_small(void *number)
{
    enum {
        SENDS = 8
    };
    int tag = *(int *)number;

    for (int way = 0; way <= 16; way++) {
        MPI_Request sends[SENDS], receives[SENDS];

        for (int i = 0; i < SENDS; i++) {
            receive_into(tag * SENDS + i, !rank, tag, &receives[i]);
            MPI_Isend(out, 1 + i, MPI_BYTE, !rank, tag, WORLD, &sends[i]);
        }
        for (int i = 0; way == 16 && i < SENDS; i++)
            MPI_Request_free(&sends[i]);
        for (int done = 0; way < 16 && done < SENDS;)
            done += complete_somehow(way, SENDS, sends);
        MPI_Waitall(SENDS, receives, MPI_STATUSES_IGNORE);
    }
    return NULL;
}

static void in_four_threads(void *(*function)(void *))
{
    static int numbers[] = {0, 1, 2, 3};
    pthread_t running[4];

    for (int i = 0; i < 4; i++)
        EXPECT(pthread_create(&running[i], NULL, function, &numbers[i]) == 0);
    for (int i = 0; i < 4; i++)
        pthread_join(running[i], NULL);
}

static void small_sends(void)
{
    send_small(&(int){0});
    MPI_Barrier(WORLD);
}

static void small_sends_in_threads(void)
{
    in_four_threads(send_small);
    MPI_Barrier(WORLD);
}

/* As when a Fortran library waits for what C has posted. The next send gets the same handle. */
static void unseen_waits(void)
{
    for (int bytes = 1; bytes <= 20; bytes++) {
        MPI_Request request;

        if (rank == 1) {
            MPI_Recv(in[0], bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            continue;
        }
        MPI_Issend(out, bytes, MPI_BYTE, 1, 0, WORLD, &request);
        if (bytes < 20)
            PMPI_Wait(&request, MPI_STATUS_IGNORE);
        else
            MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

/* Rank 0 posts receives of which some are wildcards, and completes them in a random order. They
 * all fit, since the wildcards come after every exact receive that they could rob. */
static void wildcards(void)
{
    unsigned seed = (unsigned)case_number;
    int each = COUNT / (size - 1), count = each * (size - 1);

    for (int round = 0; round < 30; round++, MPI_Barrier(WORLD)) {
        MPI_Request requests[COUNT];
        int exact = rand_r(&seed) % each * (size - 1), any_tag = rand_r(&seed) % 2;
        unsigned order = (unsigned)rand_r(&seed);

        for (int i = 0; rank && i < each; i++)
            MPI_Send(out, 1 + i + each * rank, MPI_BYTE, 0, any_tag ? i % 2 : 0, WORLD);
        if (rank)
            continue;
        for (int i = 0; i < count; i++) {
            int tag = any_tag ? i / (size - 1) % 2 : 0;

            receive_into(i, i < exact ? 1 + i % (size - 1) : MPI_ANY_SOURCE,
                         i >= exact && any_tag ? MPI_ANY_TAG : tag, &requests[i]);
        }
        for (int left = count; left; left--) {
            int i = rand_r(&order) % left;

            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
            requests[i] = requests[left - 1];
        }
    }
}

/* A blocking receive overtakes an earlier wildcard, while a listener never gets anything. */
static void overtaking(void)
{
    MPI_Request listener, earlier;
    MPI_Status status;
    int cancelled;

    if (rank == 0) {
        MPI_Send(out, 10, MPI_BYTE, 1, 5, WORLD);
        MPI_Send(out, 20, MPI_BYTE, 1, 5, WORLD);
        return;
    }
    receive_into(0, MPI_ANY_SOURCE, 99, &listener);
    receive_into(1, MPI_ANY_SOURCE, MPI_ANY_TAG, &earlier);
    MPI_Recv(in[2], LARGE, MPI_BYTE, 0, 5, WORLD, &status);
    EXPECT(received_bytes(&status) == 20);
    MPI_Wait(&earlier, &status);
    EXPECT(received_bytes(&status) == 10);
    MPI_Cancel(&listener);
    MPI_Wait(&listener, &status);
    MPI_Test_cancelled(&status, &cancelled);
    EXPECT(cancelled);
}

/* The first and the third of four receives on one channel are cancelled. */
static void cancelling(void)
{
    MPI_Request requests[4];

    for (int i = 0; rank == 1 && i < 4; i++)
        receive_into(i, 0, 0, &requests[i]);
    for (int i = 0; rank == 1 && i < 4; i += 2)
        MPI_Cancel(&requests[i]);
    MPI_Barrier(WORLD);
    for (int bytes = 1; rank == 0 && bytes <= 3; bytes++)
        MPI_Send(out, bytes, MPI_BYTE, 1, 0, WORLD);
    for (int i = 3; rank == 1 && i >= 0; i--)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    if (rank == 1)
        MPI_Recv(in[0], 9, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Rank 1 is killed with an early receive that it has never waited for. */
static void never_awaited(void)
{
    MPI_Request early;

    if (rank == 1)
        receive_into(0, 0, 0, &early);
    for (int bytes = 1; bytes <= 100; bytes++) {
        if (rank == 0)
            MPI_Send(out, bytes, MPI_BYTE, 1, 0, WORLD);
        else if (bytes > 1)
            MPI_Recv(in[1], bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD);
    if (rank == 1)
        raise(SIGKILL);
}

static void exchanges(void)
{
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Status status;

    for (int bytes = 100; bytes <= LARGE; bytes += LARGE - 100) {
        memset(out, rank, sizeof(out));
        MPI_Sendrecv(out, bytes + rank, MPI_BYTE, next, 1, in[0], bytes + size, MPI_BYTE,
                     MPI_ANY_SOURCE, 1, WORLD, &status);
        EXPECT(status.MPI_SOURCE == previous && received_bytes(&status) == bytes + previous);
        EXPECT(in[0][bytes - 1] == previous);
        MPI_Sendrecv_replace(out, bytes, MPI_BYTE, next, 2, previous, 2, WORLD, MPI_STATUS_IGNORE);
        EXPECT(out[bytes - 1] == previous);
    }
    MPI_Sendrecv(out, 7, MPI_BYTE, next ? next : MPI_PROC_NULL, 3, in[0], 7, MPI_BYTE,
                 rank ? previous : MPI_PROC_NULL, 3, WORLD, MPI_STATUS_IGNORE);
}

static void persistent(void)
{
    MPI_Request requests[3];

    MPI_Send_init(out, 11, MPI_BYTE, !rank, 0, WORLD, &requests[0]);
    MPI_Recv_init(in[0], LARGE, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, &requests[1]);
    MPI_Ssend_init(out, 12, MPI_BYTE, !rank, 0, WORLD, &requests[2]);
    for (int i = 0; i < 5; i++) {
        MPI_Startall(2, requests);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        MPI_Start(&requests[2]);
        MPI_Start(&requests[1]);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    }
    for (int i = 0; i < 3; i++)
        MPI_Request_free(&requests[i]);
}

static void probes(void)
{
    MPI_Message first, second;
    MPI_Request request;
    int found = 0;

    if (rank == 0) {
        for (int bytes = 1; bytes <= 3; bytes++) {
            MPI_Isend(out, bytes, MPI_BYTE, 1, 0, WORLD, &request);
            MPI_Request_free(&request);
        }
        return;
    }
    MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Mprobe(MPI_ANY_SOURCE, 0, WORLD, &first, MPI_STATUS_IGNORE);
    while (!found)
        MPI_Improbe(0, MPI_ANY_TAG, WORLD, &found, &second, MPI_STATUS_IGNORE);
    MPI_Recv(in[0], 9, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Imrecv(in[0], 9, MPI_BYTE, &second, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Mrecv(in[0], 9, MPI_BYTE, &first, MPI_STATUS_IGNORE);
}

static void polling(void)
{
    int found;

    for (long i = 0; i < case_number; i++)
        MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &found, MPI_STATUS_IGNORE);
}

static void datatypes(void)
{
    MPI_Datatype strided;

    MPI_Type_vector(10, 2, 5, MPI_DOUBLE, &strided);
    MPI_Type_commit(&strided);
    if (rank == 0)
        MPI_Send(out, 3, strided, 1, 0, WORLD);
    else
        MPI_Recv(in[0], 1000, MPI_DOUBLE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&strided);
}

static void errors(void)
{
    MPI_Datatype uncommitted;
    MPI_Comm comm;
    MPI_Request request;
    MPI_Status status;

    /* Errors stay fatal on the world, where a query of the probe's own would raise them. */
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (rank == 0) {
        EXPECT(MPI_Send(out, 1, MPI_BYTE, size, 0, comm) == MPI_ERR_RANK);
        EXPECT(MPI_Send(out, 1, MPI_DATATYPE_NULL, 1, 0, comm) == MPI_ERR_TYPE);
        EXPECT(MPI_Isend(out, -1, MPI_BYTE, 1, 0, comm, &request) == MPI_ERR_COUNT);
        for (int bytes = 30; bytes <= 32; bytes++)
            MPI_Send(out, bytes, MPI_BYTE, 1, 0, comm);
        return;
    }
    EXPECT(MPI_Recv(in[0], 1, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE) == MPI_ERR_TRUNCATE);
    MPI_Irecv(in[0], 1, MPI_BYTE, 0, 0, comm, &request);
    EXPECT(MPI_Waitall(1, &request, &status) == MPI_ERR_IN_STATUS);

    /* A large exchange whose send is rejected must leave the waiting message alone. */
    MPI_Type_contiguous(2, MPI_INT, &uncommitted);
    MPI_Probe(0, 0, comm, MPI_STATUS_IGNORE);
    EXPECT(MPI_Sendrecv(out, 1, uncommitted, 0, 0, in[0], LARGE, MPI_BYTE, 0, 0, comm, &status) ==
           MPI_ERR_TYPE);
    EXPECT(MPI_Recv(in[0], 99, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE) == MPI_SUCCESS);
}

static void *converse(void *number)
{
    int tag = *(int *)number;
    MPI_Comm self;

    for (int i = 0; i < 200; i++) {
        MPI_Request requests[2];

        receive_into(tag, !rank, tag, &requests[0]);
        MPI_Isend(out, 1 + i + 200 * tag, MPI_BYTE, !rank, tag, WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        if (tag == 0 && i % 20 == 0) {
            MPI_Comm_dup(MPI_COMM_SELF, &self);
            MPI_Comm_free(&self);
        }
    }
    return NULL;
}

static void threads(void)
{
    in_four_threads(converse);
}

static void ping_pong(void)
{
    for (int i = 0; i < case_number; i++) {
        if (rank == i % 2)
            MPI_Send(out, 1 + i % 1000, MPI_BYTE, !rank, 0, WORLD);
        else
            MPI_Recv(in[0], 1000, MPI_BYTE, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

/* Goes on with a few more after a line on standard input. */
static void ping_pong_twice(void)
{
    ping_pong();
    if (rank == 0) {
        puts("paused");
        fflush(stdout);
        getchar();
    }
    case_number = 10;
    ping_pong();
}

/* Rank 1 gives up while rank 0 is inside a receive that nobody will send. */
static void aborting(void)
{
    if (rank == 0)
        MPI_Sendrecv(out, 1, MPI_BYTE, 1, 0, in[0], 1, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Recv(in[0], 1, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Abort(WORLD, 9);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(send_modes),    CASE(completions),     CASE(small_sends), CASE(small_sends_in_threads),
        CASE(unseen_waits),  CASE(wildcards),       CASE(overtaking),  CASE(cancelling),
        CASE(never_awaited), CASE(exchanges),       CASE(persistent),  CASE(probes),
        CASE(polling),       CASE(datatypes),       CASE(errors),      CASE(threads),
        CASE(ping_pong),     CASE(ping_pong_twice), CASE(aborting),    {0},
    };

    return run_mpi_case(cases, argc, argv);
}
