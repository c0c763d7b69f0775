/* The training data: a table of which each rank holds one shard and can read all.
 *
 * Features are random, and labels come from a fixed teacher network, so there is something to
 * learn. Every function but table_uses_get() is collective. */
#ifndef EXAMPLES_TRAIN_TABLE_H
#define EXAMPLES_TRAIN_TABLE_H

#include <stdbool.h>

struct table;

/* Reads will use MPI_Get if try_get is set and every rank gets a window, and otherwise messages. */
struct table *table_create(int shard_rows, int seed, bool try_get);
void table_destroy(struct table *table);

bool table_uses_get(const struct table *table);

/* Copies rows of the owner's shard to `out`. Each rank asks for its own, or for no rows. */
void table_read(struct table *table, int owner, int first_row, int rows, float *out);

#endif
