#include "merge/read/store/metadata.h"

#include <stdlib.h>

void metadata_free(struct metadata *meta)
{
    MAP_EACH (slot, &meta->clocks) {
        struct meta_clock *clock = slot->pointer;

        aligned_clock_free(&clock->aligned);
        free(clock->readings.items);
    }
    MAP_EACH (slot, &meta->streams)
        free(((struct meta_stream *)slot->pointer)->windows.items);
    MAP_EACH (slot, &meta->processes) {
        struct meta_process *process = slot->pointer;

        free(process->gaps.items);
        free(process->counts.items);
    }
    map_free_with_values(&meta->clocks);
    map_free_with_values(&meta->streams);
    map_free_with_values(&meta->launches);
    map_free_with_values(&meta->processes);
    map_free(&meta->thread_names);
    map_free(&meta->summarised);
    free(meta->notes.items);
    string_table_free(&meta->jobs);
    string_table_free(&meta->folders);
    shard_parts_free(&meta->shards);
}

static struct meta_stream *take_stream(struct metadata *meta, const Ct__Batch *batch)
{
    struct meta_stream *stream = map_find_or_add(&meta->streams, batch->stream, sizeof(*stream));
    struct meta_clock *clock = metadata_clocks_take(meta, batch);

    if (!stream || !clock)
        return NULL;
    stream->clock = clock;
    uint64_t first = batch->first_number ? batch->first_number : batch->number;

    if (!stream->batches || first < stream->first_number) {
        stream->first_number = first;
        stream->elsewhere = batch->follows_idle ? first - 1 : 0;
    }
    stream->batches += batch->first_number ? MAX(batch->replaces, 1) : 1;
    stream->has_processes |= batch->n_processes > 0;
    if (batch->number >= stream->last_number)
        stream->is_unfinished = batch->origin == CT__ORIGIN__ORIGIN_AGENT;
    stream->last_number = MAX(stream->last_number, batch->number);
    stream->last_ns = MAX(stream->last_ns, batch->raw_ns);
    return stream;
}

static bool take_launch(struct metadata *meta, struct meta_stream *stream, const Ct__Launch *info)
{
    struct meta_launch *launch = map_find_or_add(&meta->launches, info->id, sizeof(*launch));

    if (launch && !launch->info.end) {
        launch->info = *info;
        launch->stream = stream;
    }
    return launch;
}

static bool take_process(struct metadata *meta, struct meta_stream *stream, const Ct__Batch *batch,
                         const Ct__Process *info)
{
    struct meta_process *process = map_find_or_add(&meta->processes, info->id, sizeof(*process));

    if (!process)
        return false;
    Ct__Process before = process->info;

    if (!process->stream || (batch->number >= process->info_batch && !batch->is_recalled)) {
        process->info = *info;
        process->info.program = NULL;
        process->program = string_table_add_string(&meta->trace->names, info->program);
        process->info_batch = batch->is_recalled ? 0 : batch->number;
        process->stream = stream;
    }
    process->info.rows = before.rows + info->rows;
    process->info.lost = MIN(MAX(before.lost, info->lost), UINT64_C(1) << 50);
    process->info.last_ns = MAX(before.last_ns, info->last_ns);
    if (!info->rows)
        process->info.first_ns = before.first_ns;
    else
        process->info.first_ns =
            before.rows ? MIN(before.first_ns, info->first_ns) : info->first_ns;
    return true;
}

static bool take_texts(struct metadata *meta, const Ct__Batch *batch)
{
    struct string_table *names = &meta->trace->names;

    for (size_t i = 0; i < batch->n_notes; i++) {
        struct meta_note note = {batch->notes[i]->source,
                                 string_table_add_string(names, batch->notes[i]->text),
                                 .is_guess = batch->notes[i]->is_guess};

        if (!batch->notes[i]->raised_ns && !ARRAY_PUSH(meta->notes, note))
            return false;
    }
    for (size_t i = 0; i < batch->n_thread_names; i++) {
        const Ct__ThreadName *naming = batch->thread_names[i];
        uint64_t key = metadata_thread_key(naming->process, naming->thread);

        if (!map_set(&meta->thread_names, key, string_table_add_string(names, naming->name)))
            return false;
    }
    return true;
}

static void take_exceptions(struct metadata *meta, const Ct__Batch *batch)
{
    for (size_t i = 0; i < batch->n_notes; i++) {
        const Ct__Note *note = batch->notes[i];
        struct meta_process *process = map_pointer(&meta->processes, note->source);

        if (process && note->raised_ns > 0 && note->raised_ns <= EVENT_MAX_NS) {
            process->raised_ns = note->raised_ns;
            process->exception = string_table_add_string(&meta->trace->names, note->text);
        }
    }
}

int metadata_take(void *context, const Ct__Batch *batch, struct error *err)
{
    struct metadata *meta = context;
    int rc = shard_parts_take(&meta->shards, batch, err);

    for (size_t i = 0; i < batch->n_steps && rc == 0; i++) {
        if (!map_insert(&meta->summarised, batch->steps[i]->process))
            rc = error_no_memory(err);
    }
    if (rc < 0 || batch->origin == CT__ORIGIN__ORIGIN_STEPS)
        return rc;
    struct meta_stream *stream = take_stream(meta, batch);
    bool done = stream && take_texts(meta, batch);

    string_table_add_string(&meta->jobs, batch->job);
    /* A collector that resumes the job writes a batch of its own first, which clears this again. */
    if (batch->origin == CT__ORIGIN__ORIGIN_COLLECTOR ||
        batch->origin == CT__ORIGIN__ORIGIN_COLLECTOR_GAVE_UP)
        meta->gave_up = batch->origin == CT__ORIGIN__ORIGIN_COLLECTOR_GAVE_UP;
    for (size_t i = 0; i < batch->n_launches && done; i++)
        done = take_launch(meta, stream, batch->launches[i]);
    for (size_t i = 0; i < batch->n_processes && done; i++)
        done = take_process(meta, stream, batch, batch->processes[i]);
    take_exceptions(meta, batch);
    return done && meta_gaps_take(meta, stream, batch) ? 0 : error_no_memory(err);
}
