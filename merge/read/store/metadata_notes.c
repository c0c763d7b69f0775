#include <stdlib.h>

#include "base/text.h"
#include "merge/read/store/metadata.h"

static int rank_of_source(const struct metadata *survey, uint64_t source)
{
    const struct metadata_process *process = map_pointer(&survey->processes, source);
    const struct metadata_launch *launch = map_pointer(&survey->launches, source);

    return process ? process->rank : launch ? (int)launch->told.rank : -1;
}

static int compare_notes(const void *left, const void *right)
{
    const struct metadata_note *a = left, *b = right;
    return a->text != b->text ? COMPARE(a->text, b->text) : COMPARE(a->source, b->source);
}

static bool all_ranks_have_ended(const struct trace *trace)
{
    for (size_t i = 0; i < trace->ranks.count; i++) {
        if (trace->ranks.items[i].end != RANK_EXIT && trace->ranks.items[i].end != RANK_SIGNAL)
            return false;
    }
    return true;
}

/* Nothing else shows that a finished store was cut between its last batches. */
static void note_missing_ends(const struct metadata *survey)
{
    if (!all_ranks_have_ended(survey->trace) || survey->capture || survey->trace->attempt)
        return;
    MAP_EACH (slot, &survey->streams) {
        const struct metadata_stream *stream = slot->pointer;

        if (stream->is_unfinished)
            trace_note(survey->trace, "",
                       "the last batches from %s are missing, and may have held events",
                       trace_name(survey->trace, stream->clock->host));
    }
}

static void note_gaps(const struct metadata *survey)
{
    MAP_EACH (slot, &survey->streams) {
        const struct metadata_stream *stream = slot->pointer;
        uint64_t made = stream->last_number - stream->elsewhere;

        if (stream->batches < made)
            trace_note(survey->trace, "",
                       "%llu of the %llu batches from %s are missing, with their events",
                       (unsigned long long)(made - stream->batches), (unsigned long long)made,
                       trace_name(survey->trace, stream->clock->host));
    }
}

/* Leaves each note's source as its rank plus one. */
static bool drop_wrong_guesses(struct metadata *survey)
{
    const struct trace *trace = survey->trace;
    bool *explained = calloc(trace->ranks.count + 1, sizeof(*explained));
    struct metadata_note *notes = survey->notes.items;
    size_t kept = 0;

    if (!explained)
        return false;
    for (size_t i = 0; i < trace->tracks.count; i++) {
        if (trace->tracks.items[i].kind == TRACK_GPU)
            explained[trace->tracks.items[i].rank + 1] = true;
    }
    for (size_t i = 0; i < survey->notes.count; i++) {
        int rank = rank_of_source(survey, notes[i].source);

        notes[i].source = (size_t)rank < trace->ranks.count ? (uint64_t)rank + 1 : 0;
        explained[notes[i].source] |=
            !notes[i].is_guess && strstr(trace_name(trace, notes[i].text), "GPU events");
    }
    for (size_t i = 0; i < survey->notes.count; i++) {
        if (!notes[i].is_guess || !explained[notes[i].source])
            notes[kept++] = notes[i];
    }
    survey->notes.count = kept;
    free(explained);
    return true;
}

bool metadata_gather_notes(struct metadata *survey)
{
    const struct metadata_note *notes = survey->notes.items;
    struct trace *trace = survey->trace;
    ARRAY(int) ranks = {0};
    struct buffer list = {0};
    bool done = drop_wrong_guesses(survey);

    note_gaps(survey);
    note_missing_ends(survey);
    ARRAY_SORT(survey->notes, compare_notes);
    for (size_t i = 0; i < survey->notes.count && done; i++) {
        int rank = (int)notes[i].source - 1;

        if (rank >= 0 && (!ranks.count || ranks.items[ranks.count - 1] != rank))
            done = ARRAY_PUSH(ranks, rank);
        if (i + 1 < survey->notes.count && notes[i + 1].text == notes[i].text)
            continue;
        text_add_ranges(&list, ranks.items, ranks.count);
        struct note note = {notes[i].text, string_table_add(&trace->names, list.data, list.size),
                            !notes[i].is_guess && ranks.count && ranks.items[0] == 0, false};

        done = done && ARRAY_PUSH(trace->notes, note);
        list.size = ranks.count = 0;
    }
    free(ranks.items);
    buffer_free(&list);
    return done;
}
