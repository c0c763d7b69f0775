/* What the stores of shards say of themselves, and whether they hold one run of a job. */
#ifndef STORE_SHARD_PARTS_H
#define STORE_SHARD_PARTS_H

#include "store/batch.h"

struct shard_part {
    Ct__Shard *told; /* the latest */
    int64_t told_unix_ns;
};

/* All zeroes is empty. */
typedef ARRAY(struct shard_part) shard_parts;

void shard_parts_free(shard_parts *parts);

/* A batch_visitor, with the parts as its context. */
int shard_parts_take(void *context, const Ct__Batch *batch, struct error *err);

/* The one that began last, or NULL. */
const struct shard_part *shard_parts_latest(const shard_parts *parts);

/* A job's name can come again, and a shard without a node in the later run still has the earlier.
 */
bool shard_parts_are_one_run(const struct shard_part *a, const struct shard_part *b);

#endif
