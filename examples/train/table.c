#include "examples/train/table.h"

#include <mpi.h>
#include <stdlib.h>

#include "examples/train/fail.h"
#include "examples/train/network.h"
#include "examples/train/random.h"

enum {
    TEACHER_UNITS = 4,
    ROWS_TAG = 1,
};

/* Travels as three MPI_INT. */
struct wish {
    int owner;
    int first_float;
    int floats;
};

struct table {
    int rank;
    int ranks;
    float *shard;
    MPI_Win window; /* owns the shard, unless it is MPI_WIN_NULL */
    /* For reading with messages. */
    struct wish *wishes;   /* one from each rank */
    MPI_Request *requests; /* a receive, and at most a send to each rank */
};

static void fill_shard(float *shard, int rows, int seed, int rank)
{
    float teacher[TEACHER_UNITS][FEATURES];
    struct random random = random_start(seed, RANDOM_TEACHER, 0);
    for (int unit = 0; unit < TEACHER_UNITS; unit++) {
        for (int feature = 0; feature < FEATURES; feature++)
            teacher[unit][feature] = random_within(&random, 2 / sqrtf(FEATURES));
    }

    random = random_start(seed, RANDOM_FEATURES, rank);
    for (float *row = shard; row < shard + rows * ROW_FLOATS; row += ROW_FLOATS) {
        float sums[TEACHER_UNITS] = {0};
        for (int feature = 0; feature < FEATURES; feature++) {
            row[feature] = random_within(&random, 1);
            for (int unit = 0; unit < TEACHER_UNITS; unit++)
                sums[unit] += teacher[unit][feature] * row[feature];
        }
        row[FEATURES] = 0;
        for (int unit = 0; unit < TEACHER_UNITS; unit++)
            row[FEATURES] += tanhf(sums[unit]);
    }
}

/* Some installations have no one-sided transport between hosts, and by default abort here. */
static void try_window(struct table *table, size_t size_bytes)
{
    float *memory = NULL;
    MPI_Win window = MPI_WIN_NULL;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int made = MPI_Win_allocate((MPI_Aint)size_bytes, sizeof(float), MPI_INFO_NULL, MPI_COMM_WORLD,
                                &memory, &window) == MPI_SUCCESS;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);

    /* A window that only some ranks got is abandoned, since freeing it would wait for the rest. */
    MPI_Allreduce(MPI_IN_PLACE, &made, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    if (made) {
        table->shard = memory;
        table->window = window;
    }
}

struct table *table_create(int shard_rows, int seed, bool try_get)
{
    struct table *table = allocate_or_fail(1, sizeof(*table));
    MPI_Comm_rank(MPI_COMM_WORLD, &table->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &table->ranks);
    table->window = MPI_WIN_NULL;

    size_t size_bytes = sizeof(float) * ROW_FLOATS * shard_rows;
    if (try_get)
        try_window(table, size_bytes);
    if (!table_uses_get(table)) {
        table->shard = allocate_or_fail(1, size_bytes);
        table->wishes = allocate_or_fail(table->ranks, sizeof(struct wish));
        table->requests = allocate_or_fail(table->ranks + 1, sizeof(MPI_Request));
    }
    fill_shard(table->shard, shard_rows, seed, table->rank);

    /* The table never changes again, so one shared lock serves the whole run. */
    if (table_uses_get(table)) {
        MPI_Win_lock_all(MPI_MODE_NOCHECK, table->window);
        MPI_Win_sync(table->window);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return table;
}

void table_destroy(struct table *table)
{
    if (!table)
        return;
    if (table_uses_get(table)) {
        MPI_Win_unlock_all(table->window);
        MPI_Win_free(&table->window);
    } else {
        free(table->shard);
    }
    free(table->wishes);
    free(table->requests);
    free(table);
}

bool table_uses_get(const struct table *table)
{
    return table->window != MPI_WIN_NULL;
}

static void read_with_get(struct table *table, struct wish wish, float *out)
{
    if (wish.floats == 0)
        return;
    MPI_Get(out, wish.floats, MPI_FLOAT, wish.owner, wish.first_float, wish.floats, MPI_FLOAT,
            table->window);
    MPI_Win_flush(wish.owner, table->window);
}

static void read_with_messages(struct table *table, struct wish wish, float *out)
{
    MPI_Allgather(&wish, 3, MPI_INT, table->wishes, 3, MPI_INT, MPI_COMM_WORLD);

    int count = 0;
    if (wish.floats > 0)
        MPI_Irecv(out, wish.floats, MPI_FLOAT, wish.owner, ROWS_TAG, MPI_COMM_WORLD,
                  &table->requests[count++]);
    for (int reader = 0; reader < table->ranks; reader++) {
        const struct wish *theirs = &table->wishes[reader];
        if (theirs->owner == table->rank && theirs->floats > 0)
            MPI_Isend(table->shard + theirs->first_float, theirs->floats, MPI_FLOAT, reader,
                      ROWS_TAG, MPI_COMM_WORLD, &table->requests[count++]);
    }
    MPI_Waitall(count, table->requests, MPI_STATUSES_IGNORE);
}

void table_read(struct table *table, int owner, int first_row, int rows, float *out)
{
    struct wish wish = {owner, first_row * ROW_FLOATS, rows * ROW_FLOATS};
    if (table_uses_get(table))
        read_with_get(table, wish, out);
    else
        read_with_messages(table, wish, out);
}
