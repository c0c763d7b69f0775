/* Joins the stores of a collector's shards into one run. Each store records which other shards
 * there are, so missing ones can be named. */
#include "base/text.h"
#include "merge/read/store/metadata.h"

static const Ct__Shard *part_at(const struct metadata *meta, uint32_t index)
{
    for (size_t i = 0; i < meta->shards.count; i++) {
        if (meta->shards.items[i].info->index == index)
            return meta->shards.items[i].info;
    }
    return NULL;
}

static int check_one_run(const struct metadata *meta, struct error *err)
{
    const struct shard_part *latest = shard_parts_latest(&meta->shards);

    for (const struct shard_part *part = meta->shards.items; part < ARRAY_END(meta->shards);
         part++) {
        if (!shard_parts_are_one_run(part, latest))
            return error_set(
                err, -EINVAL,
                "the store of shard %u (%s there) holds an earlier run of the job than "
                "that of shard %u; leave it out",
                part->info->index, part->info->store, latest->info->index);
    }
    return 0;
}

int metadata_join_shards(struct metadata *meta, struct error *err)
{
    bool have_ended = true, is_complete = false;

    if (!meta->shards.count)
        return 0;
    for (size_t i = 0; i < meta->shards.count; i++) {
        const Ct__Shard *shard = meta->shards.items[i].info;

        have_ended &= shard->has_ended;
        is_complete |= shard->is_complete;
        for (size_t j = 0; j < shard->n_silent_streams; j++) {
            struct meta_stream *stream = map_pointer(&meta->streams, shard->silent_streams[j]);

            if (stream)
                stream->was_given_up = true;
        }
        for (uint32_t other = 0; other < shard->n_parts; other++)
            have_ended &= !shard->parts[other] || part_at(meta, other);
        if (*shard->reference_host)
            meta->trace->reference_host =
                string_table_add_string(&meta->trace->names, shard->reference_host);
    }
    meta->gave_up = have_ended && !is_complete;
    return check_one_run(meta, err);
}

static bool lacks_ranks(const struct trace *trace)
{
    for (size_t i = 0; i < trace->ranks.count; i++) {
        if (trace->ranks.items[i].host < 0)
            return true;
    }
    return false;
}

/* Whether a missing shard had nodes of the job. If ranks are missing, so is a shard that may have
 * had some without the others knowing. */
static bool is_needed(const struct metadata *meta, uint32_t index, bool lacks)
{
    bool had_none = false;

    for (size_t i = 0; i < meta->shards.count; i++) {
        const Ct__Shard *shard = meta->shards.items[i].info;

        if (index < shard->n_parts && shard->parts[index])
            return true;
        had_none |= shard->is_complete || (shard->answered >> index & 1);
    }
    return lacks && !had_none;
}

static void add_remedy(const struct metadata *meta, const Ct__Shard *known, struct buffer *out)
{
    const char *job = string_table_get(&meta->jobs, 1);

    buffer_add_string(out, "; name every shard's ");
    text_add_shell_word(out, path_last_part(known->store));
    buffer_add_string(out, " and any spools that nodes have kept, or once all shards are up, run: "
                           "collector download ");
    text_add_shell_word(out, job);
    buffer_add_string(out, " --collector ");
    text_add_shell_word(out, known->addresses[known->index]);
}

void metadata_note_shards(struct metadata *meta)
{
    const struct shard_part *latest = shard_parts_latest(&meta->shards);
    bool lacks = lacks_ranks(meta->trace);
    struct buffer line = {0};
    int missing[SHARDS_MAX];
    size_t count = 0;

    for (uint32_t i = 0; latest && i < latest->info->n_addresses; i++) {
        if (!part_at(meta, i) && is_needed(meta, i, lacks))
            missing[count++] = (int)i;
    }
    if (!count)
        return;
    buffer_printf(&line, METADATA_LACKS_SHARD "%s ", text_plural((int64_t)count));
    text_add_ranges(&line, missing, count);
    buffer_printf(&line, " (%s%s)", latest->info->addresses[missing[0]], count > 1 ? ", ..." : "");
    add_remedy(meta, latest->info, &line);
    trace_note(meta->trace, "", "%s", buffer_string(&line));
    trace_put_note_first(meta->trace);
    buffer_free(&line);
}
