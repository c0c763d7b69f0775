/* Data-parallel training with MPI, and with CUDA where there is a GPU.
 *
 * The run is divided into rounds. Each begins with every rank copying another's whole shard, and
 * its steps draw most of their rows from that copy and a few from anywhere in the table. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "examples/train/device.h"
#include "examples/train/fail.h"
#include "examples/train/hosts.h"
#include "examples/train/model.h"
#include "examples/train/options.h"
#include "examples/train/random.h"
#include "examples/train/ranges.h"
#include "examples/train/table.h"

enum {
    REMOTE_ROWS = 16, /* of each batch */
    REPORTS = 10,
    EXIT_USAGE = 2,
};

struct job {
    struct options options;
    int rank;
    int ranks;
    struct hosts *hosts;
    struct table *table;
    struct model *model;
    struct random random;
    float *borrowed_shard;
};

/* Every rank reaches the same results, so one speaks for all. */
#define say(job, stream, ...) ((job)->rank == 0 ? (void)fprintf(stream, __VA_ARGS__) : (void)0)

static const char *plural(int count)
{
    return count == 1 ? "" : "s";
}

static const struct device *open_device(const struct job *job)
{
    const struct device *gpu = NULL;
    const char *reason = "as asked";
    if (job->options.device != DEVICE_CPU) {
#if HAVE_KERNELS
        gpu = device_open_gpu(hosts_local_rank(job->hosts), &reason);
#else
        reason = "this build has no CUDA kernels";
#endif
    }
    if (!gpu && job->options.device == DEVICE_GPU)
        fail("--device gpu: %s", reason);

    int on_gpu = gpu != NULL;
    MPI_Allreduce(MPI_IN_PLACE, &on_gpu, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (on_gpu == 0)
        say(job, stdout, "device: CPU (%s)\n", reason);
    else if (on_gpu == job->ranks)
        say(job, stdout, "device: GPU\n");
    else
        say(job, stdout, "device: GPU on %d of %d ranks, CPU on the rest\n", on_gpu, job->ranks);
    return gpu ? gpu : &device_cpu;
}

static bool open_table(struct job *job)
{
    const struct options *options = &job->options;
    job->table = table_create(options->shard_rows, options->seed, options->fetch != FETCH_MESSAGES);

    if (table_uses_get(job->table)) {
        say(job, stdout, "fetch: MPI_Get\n");
    } else if (options->fetch == FETCH_GET) {
        say(job, stderr,
            "error: --fetch get: MPI could make no window; with Open MPI 4 over TCP, set "
            "OMPI_MCA_osc=sm,pt2pt\n");
        return false;
    } else {
        say(job, stdout, "fetch: messages (%s)\n",
            options->fetch == FETCH_AUTO ? "MPI could make no window" : "as asked");
    }
    return true;
}

/* The barriers keep other traffic off the links meanwhile. They also keep each owner inside MPI,
 * without which a get over TCP makes no progress. */
static void borrow_shard(struct job *job, int round)
{
    int owner = hosts_source(job->hosts, round);
    int own_turn = hosts_turn(job->hosts, round);

    range_push("shuffle");
    for (int turn = 0; turn < HOSTS_TURNS; turn++) {
        int rows = turn == own_turn ? job->options.shard_rows : 0;
        MPI_Barrier(MPI_COMM_WORLD);
        table_read(job->table, owner, 0, rows, job->borrowed_shard);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    range_pop();
}

static void fetch_batch(struct job *job)
{
    float batch[BATCH_ROWS * ROW_FLOATS];
    int shard_rows = job->options.shard_rows;

    range_push("fetch");
    int owner = random_below(&job->random, job->ranks);
    int first_row = random_below(&job->random, shard_rows - REMOTE_ROWS + 1);
    table_read(job->table, owner, first_row, REMOTE_ROWS, batch);
    for (int row = REMOTE_ROWS; row < BATCH_ROWS; row++) {
        int drawn = random_below(&job->random, shard_rows);
        memcpy(&batch[row * ROW_FLOATS], &job->borrowed_shard[drawn * ROW_FLOATS],
               sizeof(float) * ROW_FLOATS);
    }
    model_load_batch(job->model, batch);
    range_pop();
}

static bool train(struct job *job)
{
    int steps = job->options.steps;
    int report_every = (steps + REPORTS - 1) / REPORTS;
    int rounds = job->options.epochs * hosts_count(job->hosts);
    int round = 0;

    for (int step = 1; step <= steps; step++) {
        /* Rounds are spread evenly. With fewer steps than rounds, the last rounds are left out. */
        if ((int64_t)round * steps <= (int64_t)(step - 1) * rounds)
            borrow_shard(job, round++);

        range_push("step");
        fetch_batch(job);
        float loss = model_train(job->model);
        range_pop();

        if (!isfinite(loss)) {
            say(job, stderr, "error: the loss diverged at step %d; lower --learning-rate\n", step);
            return false;
        }
        if (step == 1 || step == steps || step % report_every == 0)
            say(job, stdout, "step %4d  loss %.6f\n", step, loss);
    }
    return true;
}

static bool check_gradient(struct job *job)
{
    const float tolerance = 0.01f;

    borrow_shard(job, 0);
    fetch_batch(job);
    float difference = model_check_gradient(job->model);
    say(job, stdout, "gradient: differs from finite differences by %.2e\n", difference);
    if (difference > tolerance)
        say(job, stderr, "error: the gradient is wrong: it should differ by under %g\n", tolerance);
    return difference <= tolerance;
}

static bool run(struct job *job)
{
    const struct options *options = &job->options;
    job->hosts = hosts_create();
    int hosts = hosts_count(job->hosts);
    say(job, stdout, "training on %d rank%s, %d host%s\n", job->ranks, plural(job->ranks), hosts,
        plural(hosts));

    job->model = model_create(open_device(job), options->seed, options->learning_rate);
    job->random = random_start(options->seed, RANDOM_BATCHES, job->rank);
    job->borrowed_shard = allocate_or_fail(options->shard_rows, sizeof(float) * ROW_FLOATS);

    bool done = open_table(job) && (options->check_gradient ? check_gradient(job) : train(job));

    free(job->borrowed_shard);
    table_destroy(job->table);
    model_destroy(job->model);
    hosts_destroy(job->hosts);
    return done;
}

int main(int argc, char **argv)
{
    struct job job = {0};
    int status = EXIT_SUCCESS;

    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &job.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job.ranks);

    if (!options_parse(argc, argv, &job.options)) {
        say(&job, stderr, "error: %s\n", job.options.error);
        status = EXIT_USAGE;
    } else if (job.options.help) {
        say(&job, stdout, "%s", options_help);
    } else if (!run(&job)) {
        status = EXIT_FAILURE;
    }
    MPI_Finalize();
    return status;
}
