/* The stores of shards are read as one. Each tells which others there are. */
#include "base/text.h"
#include "merge/read/store/metadata.h"

static const Ct__Shard *part_at(const struct metadata *survey, uint32_t index)
{
    for (size_t i = 0; i < survey->shards.count; i++) {
        if (survey->shards.items[i].told->index == index)
            return survey->shards.items[i].told;
    }
    return NULL;
}

static int check_one_run(const struct metadata *survey, struct error *err)
{
    const struct shard_part *latest = shard_parts_latest(&survey->shards);

    for (const struct shard_part *part = survey->shards.items; part < ARRAY_END(survey->shards);
         part++) {
        if (!shard_parts_are_one_run(part, latest))
            return error_set(
                err, -EINVAL,
                "the store of shard %u (%s there) holds an earlier run of the job than "
                "that of shard %u; leave it out",
                part->told->index, part->told->store, latest->told->index);
    }
    return 0;
}

int metadata_join_shards(struct metadata *survey, struct error *err)
{
    bool have_ended = true, is_complete = false;

    if (!survey->shards.count)
        return 0;
    for (size_t i = 0; i < survey->shards.count; i++) {
        const Ct__Shard *told = survey->shards.items[i].told;

        have_ended &= told->has_ended;
        is_complete |= told->is_complete;
        for (size_t j = 0; j < told->n_silent_streams; j++) {
            struct metadata_stream *stream = map_pointer(&survey->streams, told->silent_streams[j]);

            if (stream)
                stream->was_given_up = true;
        }
        for (uint32_t other = 0; other < told->n_parts; other++)
            have_ended &= !told->parts[other] || part_at(survey, other);
        if (*told->reference_host)
            survey->trace->reference_host =
                string_table_add_string(&survey->trace->names, told->reference_host);
    }
    survey->gave_up = have_ended && !is_complete;
    return check_one_run(survey, err);
}

static bool lacks_ranks(const struct trace *trace)
{
    for (size_t i = 0; i < trace->ranks.count; i++) {
        if (trace->ranks.items[i].host < 0)
            return true;
    }
    return false;
}

/* Whether a shard had nodes of the job, or may have had some without the others hearing of it. */
static bool is_needed(const struct metadata *survey, uint32_t index, bool lacks)
{
    bool had_none = false;

    for (size_t i = 0; i < survey->shards.count; i++) {
        const Ct__Shard *told = survey->shards.items[i].told;

        if (index < told->n_parts && told->parts[index])
            return true;
        had_none |= told->is_complete || (told->answered >> index & 1);
    }
    return lacks && !had_none;
}

static void add_remedy(const struct metadata *survey, const Ct__Shard *known, struct buffer *out)
{
    const char *job = string_table_get(&survey->jobs, 1);

    buffer_add_string(out, "; name every shard's ");
    text_add_shell_word(out, path_last_part(known->store));
    buffer_add_string(out, " and any spools that nodes have kept, or once all shards are up, run: "
                           "collector download ");
    text_add_shell_word(out, job);
    buffer_add_string(out, " --collector ");
    text_add_shell_word(out, known->addresses[known->index]);
}

void metadata_note_shards(struct metadata *survey)
{
    const struct shard_part *latest = shard_parts_latest(&survey->shards);
    bool lacks = lacks_ranks(survey->trace);
    struct buffer line = {0};
    int missing[SHARDS_MAX];
    size_t count = 0;

    for (uint32_t i = 0; latest && i < latest->told->n_addresses; i++) {
        if (!part_at(survey, i) && is_needed(survey, i, lacks))
            missing[count++] = (int)i;
    }
    if (!count)
        return;
    buffer_printf(&line, METADATA_LACKS_SHARD "%s ", text_plural((int64_t)count));
    text_add_ranges(&line, missing, count);
    buffer_printf(&line, " (%s%s)", latest->told->addresses[missing[0]], count > 1 ? ", ..." : "");
    add_remedy(survey, latest->told, &line);
    trace_note(survey->trace, "", "%s", buffer_string(&line));
    trace_put_note_first(survey->trace);
    buffer_free(&line);
}
