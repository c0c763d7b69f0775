/* An MPI job that does what the file planRANK.txt says, one "VERB NUMBER TEXT" on each line.
 * real_jobs.py writes those. Rank 0 writes the time at which each step ends to step_ends.txt. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <clustertrace.h>

#define MAX_BYTES (4 << 20)
#define MESSAGE_BYTES 4096
#define MAX_ITEMS 32

struct job {
    int rank, groups, depth, sends;
    char group_names[MAX_ITEMS][16];
    MPI_Comm communicators[MAX_ITEMS];
    clustertrace_range ranges[MAX_ITEMS];
    MPI_Request requests[MAX_ITEMS];
};

static float sent[MAX_BYTES / sizeof(float)], received[MAX_BYTES / sizeof(float)];

static FILE *open_or_exit(const char *path, const char *mode)
{
    FILE *file = fopen(path, mode);

    if (!file) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    return file;
}

static void note_time(const char *path)
{
    FILE *file = open_or_exit(path, "a");

    fprintf(file, "%f\n", MPI_Wtime());
    fclose(file);
}

static void stop(const char *how)
{
    note_time("stopped.txt");
    if (!strcmp(how, "signal"))
        raise(SIGKILL);
    if (!strcmp(how, "exception"))
        MPI_Abort(MPI_COMM_WORLD, 1);
    pause();
}

static void collective(const struct job *job, const char *op, long bytes, const char *group)
{
    MPI_Comm communicator = MPI_COMM_WORLD;
    int size, count = (int)(bytes / (long)sizeof(float));

    for (int i = 0; i < job->groups; i++) {
        if (!strcmp(job->group_names[i], group))
            communicator = job->communicators[i];
    }
    MPI_Comm_size(communicator, &size);
    int share = count / size;

    if (!strcmp(op, "allgather"))
        MPI_Allgather(sent, share, MPI_FLOAT, received, share, MPI_FLOAT, communicator);
    else if (!strcmp(op, "alltoall"))
        MPI_Alltoall(sent, share, MPI_FLOAT, received, share, MPI_FLOAT, communicator);
    else if (!strcmp(op, "reduce_scatter"))
        MPI_Reduce_scatter_block(sent, received, share, MPI_FLOAT, MPI_SUM, communicator);
    else
        MPI_Allreduce(sent, received, count, MPI_FLOAT, MPI_SUM, communicator);
}

static void obey(struct job *job, const char *verb, long number, const char *text)
{
    if (!strcmp(verb, "split")) {
        snprintf(job->group_names[job->groups], sizeof(job->group_names[0]), "%.15s", text);
        MPI_Comm_split(MPI_COMM_WORLD, (int)number, job->rank, &job->communicators[job->groups++]);
    } else if (!strcmp(verb, "step")) {
        clustertrace_step(number);
    } else if (!strcmp(verb, "begin")) {
        job->ranges[job->depth++] = clustertrace_begin(text);
    } else if (!strcmp(verb, "end")) {
        clustertrace_end(job->ranges[--job->depth]);
    } else if (!strcmp(verb, "sleep")) {
        nanosleep(&(struct timespec){number / 1000000, number % 1000000 * 1000}, NULL);
    } else if (!strcmp(verb, "stop")) {
        stop(text);
    } else if (!strcmp(verb, "send")) {
        MPI_Isend(sent, MESSAGE_BYTES, MPI_BYTE, (int)number, 0, MPI_COMM_WORLD,
                  &job->requests[job->sends++]);
    } else if (!strcmp(verb, "recv")) {
        MPI_Recv(received, MESSAGE_BYTES, MPI_BYTE, (int)number, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    } else if (!strcmp(verb, "finish_sends")) {
        MPI_Waitall(job->sends, job->requests, MPI_STATUSES_IGNORE);
        job->sends = 0;
    } else if (!strcmp(verb, "note_time")) {
        note_time("step_ends.txt");
    } else {
        collective(job, verb, number, text);
    }
}

int main(int argc, char **argv)
{
    static struct job job;
    char path[32], verb[32], number[32], text[64];

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    snprintf(path, sizeof(path), "plan%d.txt", job.rank);
    FILE *plan = open_or_exit(path, "r");

    while (fscanf(plan, "%31s %31s %63s", verb, number, text) == 3)
        obey(&job, verb, strtol(number, NULL, 10), text);
    fclose(plan);
    clustertrace_step_end();
    MPI_Finalize();
    return 0;
}
