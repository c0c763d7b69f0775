#include "merge/read/store/metadata.h"

#include <stdlib.h>

#include "base/hash.h"
#include "merge/read/store/metadata_gaps.h"

static void free_all(struct map *map)
{
    MAP_EACH (slot, map)
        free(slot->pointer);
    map_free(map);
}

void metadata_free(struct metadata *survey)
{
    metadata_clocks_free(&survey->clocks);
    MAP_EACH (slot, &survey->streams)
        free(((struct metadata_stream *)slot->pointer)->windows.items);
    MAP_EACH (slot, &survey->processes) {
        struct metadata_process *process = slot->pointer;

        free(process->gaps.items);
        free(process->counts.items);
    }
    free_all(&survey->streams);
    free_all(&survey->launches);
    free_all(&survey->processes);
    map_free(&survey->thread_names);
    map_free(&survey->summarised);
    free(survey->notes.items);
    string_table_free(&survey->jobs);
    shard_parts_free(&survey->shards);
}

uint64_t metadata_thread_key(uint64_t process, uint32_t thread)
{
    return hash_pair(process, thread);
}

static struct metadata_stream *take_stream(struct metadata *survey, const Ct__Batch *batch)
{
    struct metadata_stream *stream =
        map_find_or_add(&survey->streams, batch->stream, sizeof(*stream));
    struct metadata_clock *clock =
        metadata_clocks_take(&survey->clocks, &survey->trace->names, batch);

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

static bool take_launch(struct metadata *survey, struct metadata_stream *stream,
                        const Ct__Launch *told)
{
    struct metadata_launch *launch = map_find_or_add(&survey->launches, told->id, sizeof(*launch));

    if (launch && !launch->told.end) {
        launch->told = *told;
        launch->stream = stream;
    }
    return launch;
}

static bool take_process(struct metadata *survey, struct metadata_stream *stream,
                         const Ct__Batch *batch, const Ct__Process *told)
{
    struct metadata_process *process =
        map_find_or_add(&survey->processes, told->id, sizeof(*process));

    if (!process)
        return false;
    Ct__Process before = process->told;

    if (!process->stream || (batch->number >= process->told_in && !batch->is_recalled)) {
        process->told = *told;
        process->told.program = NULL;
        process->program = string_table_add_string(&survey->trace->names, told->program);
        process->told_in = batch->is_recalled ? 0 : batch->number;
        process->stream = stream;
    }
    process->told.rows = before.rows + told->rows;
    process->told.lost = MIN(MAX(before.lost, told->lost), UINT64_C(1) << 50);
    process->told.last_ns = MAX(before.last_ns, told->last_ns);
    process->told.first_ns = !told->rows    ? before.first_ns
                             : !before.rows ? told->first_ns
                                            : MIN(before.first_ns, told->first_ns);
    return true;
}

static bool take_texts(struct metadata *survey, const Ct__Batch *batch)
{
    struct string_table *names = &survey->trace->names;

    for (size_t i = 0; i < batch->n_notes; i++) {
        struct metadata_note note = {batch->notes[i]->source,
                                     string_table_add_string(names, batch->notes[i]->text),
                                     .is_guess = batch->notes[i]->is_guess};

        if (!ARRAY_PUSH(survey->notes, note))
            return false;
    }
    for (size_t i = 0; i < batch->n_thread_names; i++) {
        const Ct__ThreadName *naming = batch->thread_names[i];
        struct map_slot *slot =
            map_insert(&survey->thread_names, metadata_thread_key(naming->process, naming->thread));

        if (!slot)
            return false;
        slot->number = string_table_add_string(names, naming->name);
    }
    return true;
}

int metadata_take(void *context, const Ct__Batch *batch, struct error *err)
{
    struct metadata *survey = context;
    int rc = shard_parts_take(&survey->shards, batch, err);

    for (size_t i = 0; i < batch->n_steps && rc == 0; i++) {
        if (!map_insert(&survey->summarised, batch->steps[i]->process))
            rc = error_no_memory(err);
    }
    if (rc < 0 || batch->origin == CT__ORIGIN__ORIGIN_STEPS)
        return rc;
    struct metadata_stream *stream = take_stream(survey, batch);
    bool done = stream && take_texts(survey, batch);

    string_table_add_string(&survey->jobs, batch->job);
    /* A collector that takes the job up again begins with a batch of its own. */
    if (batch->origin == CT__ORIGIN__ORIGIN_COLLECTOR ||
        batch->origin == CT__ORIGIN__ORIGIN_COLLECTOR_GAVE_UP)
        survey->gave_up = batch->origin == CT__ORIGIN__ORIGIN_COLLECTOR_GAVE_UP;
    for (size_t i = 0; i < batch->n_launches && done; i++)
        done = take_launch(survey, stream, batch->launches[i]);
    for (size_t i = 0; i < batch->n_processes && done; i++)
        done = take_process(survey, stream, batch, batch->processes[i]);
    return done && metadata_gaps_take(survey, stream, batch) ? 0 : error_no_memory(err);
}
