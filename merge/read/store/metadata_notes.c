/* Turns the notes in a store into the trace's: one for each text, with the ranks that it applies to
 * in the attempt that is read. Also notes batches that are missing. */
#include <stdlib.h>

#include "base/text.h"
#include "merge/read/store/metadata.h"

/* Values of a note's rank. */
#define WHOLE_TRACE (-1)
#define DROPPED (-2)

/* A launcher's own rank means nothing, so copy_to_workers() passes its notes on. */
static int rank_of_launch(const struct metadata *meta, const struct meta_launch *launch,
                          bool is_guess)
{
    if (launch->is_launcher)
        return launch->has_ranks || is_guess ? DROPPED : WHOLE_TRACE;
    return launch->info.attempt == meta->trace->attempt ? (int)launch->info.rank : DROPPED;
}

static int rank_of_process(const struct metadata *meta, const struct meta_process *process,
                           const struct meta_launch *launch)
{
    bool is_of_a_rank = process->info.rank >= 0 || (launch && !launch->is_launcher);

    return is_of_a_rank && process->info.attempt != meta->trace->attempt ? DROPPED : process->rank;
}

/* The gpuagent of rank 0, or the first launcher's, prints its notes and those of its processes
 * while the job runs. It prints its own only in the first attempt. */
static void find_origin(const struct metadata *meta, struct meta_note *note)
{
    const struct meta_process *process = map_pointer(&meta->processes, note->source);
    const struct meta_launch *launch =
        map_pointer(&meta->launches, process ? process->info.launch : note->source);

    note->rank = WHOLE_TRACE;
    if (process) {
        note->rank = rank_of_process(meta, process, launch);
        note->was_printed = launch ? launch->info.rank == 0 : note->rank == 0;
    } else if (launch) {
        note->rank = rank_of_launch(meta, launch, note->is_guess);
        note->was_printed = launch->info.rank == 0 && !launch->info.attempt && !note->is_guess;
    }
    if (note->rank < DROPPED || note->rank >= (int64_t)meta->trace->ranks.count)
        note->rank = WHOLE_TRACE;
}

static int compare_sources(const void *left, const void *right)
{
    const struct meta_note *a = left, *b = right;
    return COMPARE(a->source, b->source);
}

/* Gives each rank that a launcher started a copy of that launcher's notes. */
static bool copy_to_workers(struct metadata *meta)
{
    size_t count = meta->notes.count;

    ARRAY_SORT(meta->notes, compare_sources);
    MAP_EACH (slot, &meta->processes) {
        const struct meta_process *process = slot->pointer;
        const struct meta_launch *launch = launch_of(meta, process);
        struct meta_note note = {.source = process->info.launch};

        if (!process->is_head || !launch || !launch->is_launcher)
            continue;
        size_t end =
            array_count_up_to(meta->notes.items, count, sizeof(note), &note, compare_sources);

        while (end && meta->notes.items[end - 1].source == note.source) {
            note = meta->notes.items[--end];
            note.rank = process->rank;
            if (!ARRAY_PUSH(meta->notes, note))
                return false;
        }
    }
    return true;
}

static bool all_ranks_have_ended(const struct trace *trace)
{
    for (size_t i = 0; i < trace->ranks.count; i++) {
        if (trace->ranks.items[i].end != RANK_EXIT && trace->ranks.items[i].end != RANK_SIGNAL)
            return false;
    }
    return true;
}

/* Notes the streams that end early although all ranks have ended. Nothing else would show that a
 * store was truncated exactly between two batches. */
static void note_missing_ends(const struct metadata *meta)
{
    if (!all_ranks_have_ended(meta->trace) || meta->capture || meta->trace->attempt)
        return;
    MAP_EACH (slot, &meta->streams) {
        const struct meta_stream *stream = slot->pointer;

        if (stream->is_unfinished)
            trace_note(meta->trace, "",
                       "the last batches from %s are missing, and may have held events",
                       trace_name(meta->trace, stream->clock->host));
    }
}

static void note_missing_batches(const struct metadata *meta)
{
    MAP_EACH (slot, &meta->streams) {
        const struct meta_stream *stream = slot->pointer;
        uint64_t made = stream->last_number - stream->elsewhere;

        if (stream->batches < made)
            trace_note(meta->trace, "",
                       "%llu of the %llu batches from %s are missing, with their events",
                       (unsigned long long)(made - stream->batches), (unsigned long long)made,
                       trace_name(meta->trace, stream->clock->host));
    }
}

/* A guess is wrong for a rank that has GPU events, or another note on why it has none. */
static bool drop_wrong_guesses(struct metadata *meta)
{
    const struct trace *trace = meta->trace;
    bool *explained =
        calloc(trace->ranks.count - DROPPED, sizeof(*explained)); /* by rank - DROPPED */
    struct meta_note *notes = meta->notes.items;

    if (!explained)
        return false;
    for (size_t i = 0; i < trace->tracks.count; i++) {
        if (trace->tracks.items[i].kind == TRACK_GPU)
            explained[(int)trace->tracks.items[i].rank - DROPPED] = true;
    }
    for (size_t i = 0; i < meta->notes.count; i++) {
        if (!notes[i].is_guess && strstr(trace_name(trace, notes[i].text), "GPU events"))
            explained[notes[i].rank - DROPPED] = true;
    }
    for (size_t i = 0; i < meta->notes.count; i++) {
        if (notes[i].is_guess && explained[notes[i].rank - DROPPED])
            notes[i].rank = DROPPED;
    }
    free(explained);
    return true;
}

static int compare_texts(const void *left, const void *right)
{
    const struct meta_note *a = left, *b = right;
    return a->text != b->text ? COMPARE(a->text, b->text) : COMPARE(a->rank, b->rank);
}

bool metadata_gather_notes(struct metadata *meta)
{
    struct trace *trace = meta->trace;
    ARRAY(int) ranks = {0};
    struct buffer list = {0};

    for (size_t i = 0; i < meta->notes.count; i++)
        find_origin(meta, &meta->notes.items[i]);
    bool done = copy_to_workers(meta) && drop_wrong_guesses(meta), was_printed = false;
    const struct meta_note *notes = meta->notes.items;

    note_missing_batches(meta);
    note_missing_ends(meta);
    ARRAY_SORT(meta->notes, compare_texts);
    for (size_t i = 0; i < meta->notes.count && done; i++) {
        int rank = notes[i].rank;

        was_printed |= notes[i].was_printed;
        if (rank >= 0 && (!ranks.count || ranks.items[ranks.count - 1] != rank))
            done = ARRAY_PUSH(ranks, rank);
        if (i + 1 < meta->notes.count && notes[i + 1].text == notes[i].text)
            continue;
        text_add_ranges(&list, ranks.items, ranks.count);
        /* DROPPED sorts first, so it is the last rank of a text only if no other remains. */
        if (done && rank != DROPPED)
            done = ARRAY_PUSH(trace->notes,
                              (struct note){notes[i].text,
                                            string_table_add(&trace->names, list.data, list.size),
                                            was_printed, false});
        list.size = ranks.count = 0;
        was_printed = false;
    }
    free(ranks.items);
    buffer_free(&list);
    return done;
}
