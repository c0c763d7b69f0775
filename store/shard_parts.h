/* When a job is sharded over several collectors, each one's store holds a part of it. This collects
 * each part's description of itself, and decides whether two parts belong to the same run. */
#ifndef STORE_SHARD_PARTS_H
#define STORE_SHARD_PARTS_H

#include "store/batch.h"

struct shard_part {
    Ct__Shard *info; /* the latest description in the store */
    int64_t info_unix_ns;
};

/* All zeroes is empty. */
typedef ARRAY(struct shard_part) shard_parts;

void shard_parts_free(shard_parts *parts);

/* A batch_visitor that collects the descriptions. Its context is a shard_parts. */
int shard_parts_take(void *context, const Ct__Batch *batch, struct error *err);

/* The part that began last, or NULL if there is none. */
const struct shard_part *shard_parts_latest(const shard_parts *parts);

/* Whether two parts are from the same run. They may not be: a job's name can be reused, and a shard
 * that had no node in the later run still holds the earlier one. */
bool shard_parts_are_one_run(const struct shard_part *a, const struct shard_part *b);

#endif
