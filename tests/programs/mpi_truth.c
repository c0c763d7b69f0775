/* For the rig: brackets traced calls with the true time, which no skew touches, and writes a line
 * for each to truth.RANK. Between them it passes messages round a ring. */
#include <dlfcn.h>
#include <mpi.h>
#include <time.h>
#include <unistd.h>

#include "tests/programs/cases.h"

#define LONG_MESSAGE_BYTES (1 << 20)

static int message_bytes = 1;
static int (*true_gettime)(clockid_t, struct timespec *);
static long long namespace_offset_ns;

static void find_true_clock(void)
{
    FILE *offsets = fopen("/proc/self/timens_offsets", "r");
    char line[128] = "";

    true_gettime = (__typeof__(true_gettime))dlsym(dlopen("libc.so.6", RTLD_LAZY), "clock_gettime");
    EXPECT(true_gettime && offsets && fgets(line, sizeof(line), offsets));
    namespace_offset_ns = strtoll(line + strlen("monotonic"), NULL, 10) * 1000000000;
    fclose(offsets);
}

static long long true_ns(void)
{
    struct timespec t;

    true_gettime(CLOCK_MONOTONIC_RAW, &t);
    return t.tv_sec * 1000000000LL + t.tv_nsec - namespace_offset_ns;
}

static FILE *open_truth(void)
{
    char name[32];

    snprintf(name, sizeof(name), "truth.%d", rank);
    FILE *truth = fopen(name, "w");
    EXPECT(truth);
    find_true_clock();
    return truth;
}

/* Returns what the rank before has passed on. */
static char one_round(FILE *truth, char value)
{
    static char in[LONG_MESSAGE_BYTES], out[LONG_MESSAGE_BYTES];

    out[0] = value;
    /* The later ones find the caches warm. */
    for (int i = 0; i < 3; i++) {
        long long before_ns = true_ns();

        MPI_Send(out, 0, MPI_BYTE, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
        long long after_ns = true_ns();
        fprintf(truth, "%lld %lld\n", before_ns, after_ns);
    }
    MPI_Sendrecv(out, message_bytes, MPI_BYTE, (rank + 1) % size, 0, in, message_bytes, MPI_BYTE,
                 (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    usleep(10000);
    return in[0];
}

static void rounds(void)
{
    FILE *truth = open_truth();

    for (long round = 0; round < case_number; round++)
        one_round(truth, 0);
    fclose(truth);
}

/* For coarse clocks: a message takes longer than they are wrong, however fast the machine is. */
static void long_rounds(void)
{
    message_bytes = LONG_MESSAGE_BYTES;
    rounds();
}

/* Goes on until there is a file named "stop". */
static void until_stopped(void)
{
    FILE *truth = open_truth();

    for (int stop = 0; !stop; MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD)) {
        EXPECT(one_round(truth, (char)rank) == (rank + size - 1) % size);
        fflush(truth);
        stop = access("stop", F_OK) == 0;
    }
    fclose(truth);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        CASE(rounds), CASE(long_rounds), CASE(until_stopped), {0}};
    return run_mpi_case(cases, argc, argv);
}
