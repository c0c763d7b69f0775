#include "merge/read/store/metadata_gaps.h"

#include "base/text.h"
#include "merge/trimmed.h"

/* Gaps that follow each other within the time between two batches are one. */
#define JOIN_WITHIN_NS (300 * NS_PER_MS)

#define MAX_LOST (UINT64_C(1) << 50)

static const struct {
    const char *cause, *remedy;
} causes[] = {
    [CT__GAP_CAUSE__GAP_RING_FULL] = {"the ring was full, or a source dropped them", NULL},
    [CT__GAP_CAUSE__GAP_SPOOL_FULL] =
        {TRIMMED_BY_SPOOL, "no collector took them in time; give gpuagent a larger --spool-size"},
    [CT__GAP_CAUSE__GAP_STORE_FULL] =
        {TRIMMED_BY_STORE, "give the collector a larger --store-size or disk, or record less"},
    [CT__GAP_CAUSE__GAP_NOT_KEPT] = {"--keep-last could not keep them", NULL},
    [CT__GAP_CAUSE__GAP_MISSING] = {"their batches are missing", NULL},
};

static bool take_gap(struct metadata_process *process, const Ct__Gap *told, bool is_trimmed)
{
    struct metadata_span gap = {
        told->first_ns,
        MAX(told->first_ns, told->last_ns),
        told->events,
        (size_t)told->cause < ARRAY_LEN(causes) ? told->cause : CT__GAP_CAUSE__GAP_STORE_FULL,
        false,
        is_trimmed};

    for (size_t back = 1; back <= MIN(process->gaps.count, ARRAY_LEN(causes)); back++) {
        struct metadata_span *last = ARRAY_END(process->gaps) - back;

        if (last->kind == gap.kind && last->is_trimmed == is_trimmed &&
            gap.first_ns <= last->last_ns + JOIN_WITHIN_NS && gap.last_ns >= last->first_ns) {
            last->first_ns = MIN(last->first_ns, gap.first_ns);
            last->last_ns = MAX(last->last_ns, gap.last_ns);
            last->events = MIN(last->events + gap.events, MAX_LOST);
            return true;
        }
    }
    return ARRAY_PUSH(process->gaps, gap);
}

static bool take_count(struct metadata_process *process, const Ct__Process *told, int64_t made_ns)
{
    survey_counts *counts = &process->counts;
    struct metadata_count count = {told->total_events - told->events, told->total_events,
                                   told->rows ? told->first_ns : made_ns, made_ns};

    if (!told->total_events || told->total_events < told->events || told->total_events > MAX_LOST)
        return true;
    if (!counts->count || ARRAY_END(*counts)[-1].to != count.from)
        return ARRAY_PUSH(*counts, count);
    ARRAY_END(*counts)[-1].to = count.to;
    ARRAY_END(*counts)[-1].last_ns = count.last_ns;
    return true;
}

static int compare_counts(const void *a, const void *b)
{
    return COMPARE(((const struct metadata_count *)a)->from,
                   ((const struct metadata_count *)b)->from);
}

/* Adds a gap wherever the process's running count of its events jumps. */
static bool find_missing(struct metadata_process *process)
{
    struct metadata_count seen = {.last_ns = process->told.started_ns};
    bool done = true;

    ARRAY_SORT(process->counts, compare_counts);
    for (size_t i = 0; i < process->counts.count && done; i++) {
        const struct metadata_count *next = &process->counts.items[i];
        Ct__Gap gap = {.first_ns = MIN(seen.last_ns, next->first_ns),
                       .last_ns = next->first_ns,
                       .events = next->from - seen.to,
                       .cause = CT__GAP_CAUSE__GAP_MISSING};

        if (next->from > seen.to)
            done = take_gap(process, &gap, false);
        if (next->to > seen.to)
            seen = *next;
    }
    return done;
}

bool metadata_gaps_take(struct metadata *survey, struct metadata_stream *stream,
                        const Ct__Batch *batch)
{
    bool done = true;

    for (size_t i = 0; i < batch->n_processes && done; i++)
        done = take_count(map_pointer(&survey->processes, batch->processes[i]->id),
                          batch->processes[i], batch->raw_ns);
    for (size_t i = 0; i < batch->n_processes && batch->holds_back; i++) {
        const Ct__Process *told = batch->processes[i];
        struct metadata_process *process = map_pointer(&survey->processes, told->id);

        if (told->rows && !told->end)
            process->held_until_ns = MAX(process->held_until_ns, told->last_ns);
    }
    for (size_t i = 0; i < batch->n_gaps && done; i++) {
        struct metadata_process *process = map_pointer(&survey->processes, batch->gaps[i]->process);

        done = !process || take_gap(process, batch->gaps[i], batch->first_number);
    }
    for (size_t i = 0; i < batch->n_windows && done; i++) {
        const Ct__Window *told = batch->windows[i];

        done =
            ARRAY_PUSH(stream->windows,
                       (struct metadata_span){told->start_ns, MAX(told->start_ns, told->end_ns), 0,
                                              told->capture, told->is_recall, batch->first_number});
    }
    return done;
}

static bool overlaps(const struct metadata_span *span, int64_t start_ns, int64_t end_ns)
{
    return span && start_ns <= span->last_ns && end_ns >= span->first_ns;
}

bool metadata_gaps_have_window(const struct metadata_stream *stream, int64_t start_ns,
                               int64_t end_ns)
{
    for (size_t i = 0; i < stream->windows.count; i++) {
        if (overlaps(&stream->windows.items[i], start_ns, end_ns))
            return true;
    }
    return false;
}

static bool lived_in(const struct metadata_process *process, const struct metadata_span *window)
{
    return overlaps(window, process->told.started_ns,
                    process->told.ended_ns ? process->told.ended_ns : INT64_MAX);
}

static int find_capture(struct metadata *survey, int64_t capture, struct error *err)
{
    uint32_t latest = 0;
    bool found = false, trimmed = false;

    MAP_EACH (slot, &survey->streams) {
        struct metadata_stream *stream = slot->pointer;

        for (const struct metadata_span *window = stream->windows.items;
             window != ARRAY_END(stream->windows); window++) {
            latest = MAX(latest, window->kind);
            trimmed |= window->kind == capture && window->is_trimmed;
            if (window->kind == capture && !window->is_trimmed)
                stream->chosen = window;
        }
        found |= stream->chosen != NULL;
    }
    survey->capture = (uint32_t)capture;
    survey->trace->capture = capture;
    if (found)
        return 0;
    if (trimmed)
        return error_set(
            err, -ENOENT,
            "capture %lld has made way for later events; a larger --store-size keeps more",
            (long long)capture);
    return latest ? error_set(err, -ENOENT, "it has no capture %lld; its latest is %u",
                              (long long)capture, latest)
                  : error_set(err, -ENOENT, "it has no captures, which 'collector capture' makes");
}

static bool is_read(const struct metadata *survey, const struct metadata_process *process,
                    const struct metadata_span *gap)
{
    return gap->last_ns >= process->told.reset_ns &&
           (!survey->capture || overlaps(process->stream->chosen, gap->first_ns, gap->last_ns));
}

static void count_lost(const struct metadata *survey, struct metadata_process *process)
{
    /* The process's own count holds even where the batch with a gap is missing. */
    bool has_all = !survey->capture && !process->told.reset_ns;
    uint64_t lost = has_all ? process->told.lost : 0;

    for (const struct metadata_span *gap = process->gaps.items; gap != ARRAY_END(process->gaps);
         gap++) {
        if (is_read(survey, process, gap) &&
            (!has_all || gap->kind != CT__GAP_CAUSE__GAP_RING_FULL))
            lost = MIN(lost + gap->events, MAX_LOST);
    }
    process->told.lost = lost;
}

int metadata_gaps_choose(struct metadata *survey, int64_t capture, int64_t *attempt,
                         struct error *err)
{
    int rc = capture ? find_capture(survey, capture, err) : 0;
    int64_t seen = UNKNOWN, latest = 0;

    MAP_EACH (slot, &survey->processes) {
        struct metadata_process *process = slot->pointer;

        /* A capture may have come without the batches around it. */
        if (!capture && !find_missing(process))
            return error_no_memory(err);
        count_lost(survey, process);
        latest = MAX(latest, process->told.attempt);
        if (!process->told.is_host && lived_in(process, process->stream->chosen))
            seen = MAX(seen, process->told.attempt);
    }
    if (*attempt == UNKNOWN && seen < latest)
        *attempt = seen;
    return rc;
}

static bool is_drawn(const struct metadata *survey, const struct metadata_process *process,
                     const struct metadata_span *window)
{
    return process->is_head && !window->is_trimmed && lived_in(process, window) &&
           (survey->capture ? window == process->stream->chosen : !window->is_recall);
}

static void settle_process(const struct metadata *survey, struct metadata_process *process)
{
    const struct metadata_stream *stream = process->stream;
    Ct__Process *told = &process->told;

    told->first_ns = MAX(told->first_ns, told->reset_ns);
    if (survey->capture || told->last_ns < told->reset_ns)
        told->rows = 0;
    if (survey->capture && stream->chosen)
        told->last_ns = MIN(told->last_ns, stream->chosen->last_ns);
    for (const struct metadata_span *window = stream->windows.items;
         window != ARRAY_END(stream->windows); window++) {
        if (is_drawn(survey, process, window))
            batch_count_row(told, window->first_ns, window->last_ns);
    }
    for (const struct metadata_span *gap = process->gaps.items; gap != ARRAY_END(process->gaps);
         gap++) {
        if (!survey->capture && !gap->is_trimmed && is_read(survey, process, gap))
            batch_count_row(told, MAX(gap->first_ns, told->reset_ns), gap->last_ns);
    }
}

void metadata_gaps_settle(struct metadata *survey)
{
    MAP_EACH (slot, &survey->processes)
        settle_process(survey, slot->pointer);
    MAP_EACH (slot, &survey->streams) {
        struct metadata_stream *stream = slot->pointer;

        if (stream->chosen)
            stream->last_ns = MIN(stream->last_ns, stream->chosen->last_ns);
        else if (survey->capture && map_find(&survey->trace->host_by_name, stream->clock->host) &&
                 stream->has_processes)
            trace_note(survey->trace, "", "%s had no part in capture %u",
                       trace_name(survey->trace, stream->clock->host), survey->capture);
    }
}

static struct event slice_of(struct metadata *survey, const struct metadata_span *span,
                             const char *name)
{
    return (struct event){span->first_ns, span->last_ns,
                          .name = string_table_add_string(&survey->trace->names, name),
                          .category = CATEGORY_TRACER, .shape = SHAPE_SLICE};
}

struct drawing {
    struct metadata *survey;
    metadata_span_visitor *visit;
    void *context;
    uint64_t dropped[ARRAY_LEN(causes)];
};

static int draw_held(struct drawing *d, const struct metadata_process *process, int64_t first_ns,
                     int64_t last_ns, struct error *err)
{
    struct metadata_span span = {first_ns, .last_ns = last_ns};
    struct event event = slice_of(d->survey, &span, TRIMMED_BY_CHOICE);

    return first_ns < last_ns ? d->visit(d->context, process, &event, err) : 0;
}

/* The time whose detail --keep-last has not released must not look idle. The windows are in the
 * order of their starts. */
static int draw_time_without_detail(struct drawing *d, const struct metadata_process *process,
                                    struct error *err)
{
    const survey_spans *windows = &process->stream->windows;
    int64_t from_ns = process->told.first_ns, until_ns = process->held_until_ns, window_ns = 0;
    int rc = 0;

    if (!until_ns || !process->is_head || d->survey->capture)
        return 0;
    for (const struct metadata_span *window = windows->items;
         window != ARRAY_END(*windows) && rc == 0; window++) {
        rc = draw_held(d, process, from_ns, MIN(window->first_ns, until_ns), err);
        from_ns = MAX(from_ns, window->last_ns);
        window_ns = window->last_ns - window->first_ns;
    }
    /* After a failure, the other ranks go on for a moment. */
    if (rc < 0 || until_ns - from_ns < window_ns / 10)
        return rc;
    return draw_held(d, process, from_ns, until_ns, err);
}

static int draw_process(struct drawing *d, const struct metadata_process *process,
                        struct error *err)
{
    const survey_spans *windows = &process->stream->windows;
    int rc = draw_time_without_detail(d, process, err);

    for (const struct metadata_span *gap = process->gaps.items;
         gap != ARRAY_END(process->gaps) && rc == 0; gap++) {
        struct event event = slice_of(d->survey, gap, "lost events");

        if (!is_read(d->survey, process, gap))
            continue;
        fields_set(&event.fields, FIELD_CALLS, (int64_t)gap->events);
        fields_set(&event.fields, FIELD_CAUSE,
                   string_table_add_string(&d->survey->trace->names, causes[gap->kind].cause));
        d->dropped[gap->kind] = MIN(d->dropped[gap->kind] + gap->events, MAX_LOST);
        rc = d->visit(d->context, process, &event, err);
    }
    for (const struct metadata_span *window = windows->items;
         window != ARRAY_END(*windows) && rc == 0; window++) {
        if (!is_drawn(d->survey, process, window))
            continue;
        struct event event =
            slice_of(d->survey, window, path_format("capture %u", window->kind).text);

        rc = d->visit(d->context, process, &event, err);
    }
    return rc;
}

static int compare_starts(const void *a, const void *b)
{
    return COMPARE(((const struct metadata_span *)a)->first_ns,
                   ((const struct metadata_span *)b)->first_ns);
}

int metadata_gaps_draw(struct metadata *survey, metadata_span_visitor *visit, void *context,
                       struct error *err)
{
    struct drawing drawing = {survey, visit, context, {0}};
    int rc = 0;

    /* A capture's window must stay where it is. */
    MAP_EACH (slot, &survey->streams) {
        if (!survey->capture)
            ARRAY_SORT(((struct metadata_stream *)slot->pointer)->windows, compare_starts);
    }
    MAP_EACH (slot, &survey->processes) {
        const struct metadata_process *process = slot->pointer;

        if (rc == 0 && process->rank >= 0 && !process->told.is_host)
            rc = draw_process(&drawing, process, err);
    }
    for (size_t i = 0; i < ARRAY_LEN(causes); i++) {
        if (drawing.dropped[i] && causes[i].remedy)
            trace_note(survey->trace, "", "%s, so its oldest %s events were dropped; %s",
                       causes[i].cause, text_count((int64_t)drawing.dropped[i]).text,
                       causes[i].remedy);
    }
    if (drawing.dropped[CT__GAP_CAUSE__GAP_MISSING])
        trace_note(survey->trace, "",
                   "batches are missing that held %s events; give the job's store together with "
                   "all its spools, if they still exist",
                   text_count((int64_t)drawing.dropped[CT__GAP_CAUSE__GAP_MISSING]).text);
    return rc;
}
