#include "store/shard_parts.h"

#include <stdlib.h>

/* Far more parts than are ever read together, even counting the stores of other runs. */
#define MAX_PARTS ((size_t)16 * SHARDS_MAX)

void shard_parts_free(shard_parts *parts)
{
    for (struct shard_part *part = parts->items; part < ARRAY_END(*parts); part++)
        message_free(part->info);
    free(parts->items);
    *parts = (shard_parts){0};
}

int shard_parts_take(void *context, const Ct__Batch *batch, struct error *err)
{
    shard_parts *parts = context;
    const Ct__Shard *info = batch->shard;
    size_t at = 0;

    if (!info)
        return 0;
    while (at < parts->count && parts->items[at].info->part != info->part)
        at++;
    if (info->n_addresses > SHARDS_MAX || info->index >= info->n_addresses ||
        info->n_parts != info->n_addresses || at == MAX_PARTS)
        return error_set(err, -EBADMSG, "a batch is malformed");
    struct shard_part part = {message_copy(info), batch->unix_ns};

    if (!part.info || !ARRAY_RESERVE(*parts, 1)) {
        message_free(part.info);
        return error_no_memory(err);
    }
    if (at < parts->count)
        message_free(parts->items[at].info);
    parts->count += at == parts->count;
    parts->items[at] = part;
    return 0;
}

const struct shard_part *shard_parts_latest(const shard_parts *parts)
{
    const struct shard_part *latest = NULL;

    for (const struct shard_part *part = parts->items; part < ARRAY_END(*parts); part++) {
        if (!latest || part->info->began_unix_ns > latest->info->began_unix_ns)
            latest = part;
    }
    return latest;
}

static bool knows(const Ct__Shard *shard, const Ct__Shard *other)
{
    return other->index < shard->n_parts && shard->parts[other->index] == other->part;
}

/* Whether `part` was over without `other`. An incomplete run ends only after a long silence, so
 * comparing wall clocks that disagree somewhat is safe. */
static bool ended_before(const struct shard_part *part, const struct shard_part *other)
{
    return part->info->is_complete ||
           (part->info->has_ended && other->info->began_unix_ns > part->info_unix_ns);
}

bool shard_parts_are_one_run(const struct shard_part *a, const struct shard_part *b)
{
    if (a->info->index == b->info->index)
        return a->info->part == b->info->part;
    return knows(a->info, b->info) || knows(b->info, a->info) ||
           !(ended_before(a, b) || ended_before(b, a));
}
