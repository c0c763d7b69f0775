#include "store/shard_parts.h"

#include <stdlib.h>

/* Far more parts than are ever read together, even counting the stores of other runs. */
#define MAX_PARTS ((size_t)16 * SHARDS_MAX)

void shard_parts_free(shard_parts *parts)
{
    for (struct shard_part *part = parts->items; part < ARRAY_END(*parts); part++)
        message_free(part->told);
    free(parts->items);
    *parts = (shard_parts){0};
}

int shard_parts_take(void *context, const Ct__Batch *batch, struct error *err)
{
    shard_parts *parts = context;
    const Ct__Shard *told = batch->shard;
    size_t at = 0;

    if (!told)
        return 0;
    while (at < parts->count && parts->items[at].told->part != told->part)
        at++;
    if (told->n_addresses > SHARDS_MAX || told->index >= told->n_addresses ||
        told->n_parts != told->n_addresses || at == MAX_PARTS)
        return error_set(err, -EBADMSG, "a batch is malformed");
    struct shard_part part = {message_copy(told), batch->unix_ns};

    if (!part.told || !ARRAY_RESERVE(*parts, 1)) {
        message_free(part.told);
        return error_no_memory(err);
    }
    if (at < parts->count)
        message_free(parts->items[at].told);
    parts->count += at == parts->count;
    parts->items[at] = part;
    return 0;
}

const struct shard_part *shard_parts_latest(const shard_parts *parts)
{
    const struct shard_part *latest = NULL;

    for (const struct shard_part *part = parts->items; part < ARRAY_END(*parts); part++) {
        if (!latest || part->told->began_unix_ns > latest->told->began_unix_ns)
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
    return part->told->is_complete ||
           (part->told->has_ended && other->told->began_unix_ns > part->told_unix_ns);
}

bool shard_parts_are_one_run(const struct shard_part *a, const struct shard_part *b)
{
    if (a->told->index == b->told->index)
        return a->told->part == b->told->part;
    return knows(a->told, b->told) || knows(b->told, a->told) ||
           !(ended_before(a, b) || ended_before(b, a));
}
