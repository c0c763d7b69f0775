/* Finds the intervals in which a store lacks events, and its capture windows, and makes slices of
 * both for the timeline. */
#include "merge/read/store/metadata.h"

#include "base/text.h"
#include "merge/trimmed.h"

/* Gaps with the same cause are joined if they are this close, which is about one batch apart. */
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

static bool take_gap(struct meta_process *process, const Ct__Gap *info, bool is_trimmed)
{
    bool is_known = (size_t)info->cause < ARRAY_LEN(causes);
    struct meta_span gap = {info->first_ns, MAX(info->first_ns, info->last_ns), info->events,
                            is_known ? info->cause : CT__GAP_CAUSE__GAP_STORE_FULL,
                            .is_trimmed = is_trimmed};

    for (size_t back = 1; back <= MIN(process->gaps.count, ARRAY_LEN(causes)); back++) {
        struct meta_span *last = ARRAY_END(process->gaps) - back;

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

static bool take_count(struct meta_process *process, const Ct__Process *info, int64_t made_ns)
{
    meta_counts *counts = &process->counts;
    struct meta_count count = {info->total_events - info->events, info->total_events,
                               info->rows ? info->first_ns : made_ns, made_ns};

    if (!info->total_events || info->total_events < info->events || info->total_events > MAX_LOST)
        return true;
    if (!counts->count || ARRAY_END(*counts)[-1].to != count.from)
        return ARRAY_PUSH(*counts, count);
    ARRAY_END(*counts)[-1].to = count.to;
    ARRAY_END(*counts)[-1].last_ns = count.last_ns;
    return true;
}

static int compare_counts(const void *a, const void *b)
{
    return COMPARE(((const struct meta_count *)a)->from, ((const struct meta_count *)b)->from);
}

/* Adds a gap wherever the process's running count of events jumps, which means a missing batch. */
static bool find_missing(struct meta_process *process)
{
    struct meta_count seen = {.last_ns = process->info.started_ns};
    bool done = true;

    ARRAY_SORT(process->counts, compare_counts);
    for (size_t i = 0; i < process->counts.count && done; i++) {
        const struct meta_count *next = &process->counts.items[i];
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

bool meta_gaps_take(struct metadata *meta, struct meta_stream *stream, const Ct__Batch *batch)
{
    bool done = true;

    for (size_t i = 0; i < batch->n_processes && done; i++)
        done = take_count(map_pointer(&meta->processes, batch->processes[i]->id),
                          batch->processes[i], batch->raw_ns);
    for (size_t i = 0; i < batch->n_processes && batch->holds_back; i++) {
        const Ct__Process *info = batch->processes[i];
        struct meta_process *process = map_pointer(&meta->processes, info->id);

        if (info->rows && !info->end)
            process->held_until_ns = MAX(process->held_until_ns, info->last_ns);
    }
    for (size_t i = 0; i < batch->n_gaps && done; i++) {
        struct meta_process *process = map_pointer(&meta->processes, batch->gaps[i]->process);

        done = !process || take_gap(process, batch->gaps[i], batch->first_number);
    }
    for (size_t i = 0; i < batch->n_windows && done; i++) {
        const Ct__Window *info = batch->windows[i];

        done = ARRAY_PUSH(stream->windows,
                          (struct meta_span){info->start_ns, MAX(info->start_ns, info->end_ns), 0,
                                             info->capture, info->is_recall, batch->first_number});
    }
    return done;
}

static bool overlaps(const struct meta_span *span, int64_t start_ns, int64_t end_ns)
{
    return span && start_ns <= span->last_ns && end_ns >= span->first_ns;
}

bool meta_gaps_have_window(const struct meta_stream *stream, int64_t start_ns, int64_t end_ns)
{
    for (size_t i = 0; i < stream->windows.count; i++) {
        if (overlaps(&stream->windows.items[i], start_ns, end_ns))
            return true;
    }
    return false;
}

static bool lived_in(const struct meta_process *process, const struct meta_span *window)
{
    return overlaps(window, process->info.started_ns,
                    process->info.ended_ns ? process->info.ended_ns : INT64_MAX);
}

static int find_capture(struct metadata *meta, int64_t capture, struct error *err)
{
    uint32_t latest = 0;
    bool found = false, trimmed = false;

    MAP_EACH (slot, &meta->streams) {
        struct meta_stream *stream = slot->pointer;

        for (const struct meta_span *window = stream->windows.items;
             window != ARRAY_END(stream->windows); window++) {
            latest = MAX(latest, window->kind);
            trimmed |= window->kind == capture && window->is_trimmed;
            if (window->kind == capture && !window->is_trimmed)
                stream->chosen = window;
        }
        found |= stream->chosen != NULL;
    }
    meta->capture = (uint32_t)capture;
    meta->trace->capture = capture;
    if (found)
        return 0;
    if (trimmed)
        return error_set(err, -ENOENT,
                         "capture %lld was dropped to make room for later events; a larger "
                         "--store-size keeps more",
                         (long long)capture);
    return latest ? error_set(err, -ENOENT, "it has no capture %lld; its latest is %u",
                              (long long)capture, latest)
                  : error_set(err, -ENOENT, "it has no captures, which 'collector capture' makes");
}

/* Whether a gap lies in the time that is being read. */
static bool is_read(const struct metadata *meta, const struct meta_process *process,
                    const struct meta_span *gap)
{
    return gap->last_ns >= process->info.reset_ns &&
           (!meta->capture || overlaps(process->stream->chosen, gap->first_ns, gap->last_ns));
}

static void count_lost(const struct metadata *meta, struct meta_process *process)
{
    /* The process's own count of what its ring lost is right even if the batch with the gap is
     * missing. It can be used only if the whole run is read. */
    bool has_all = !meta->capture && !process->info.reset_ns;
    uint64_t lost = has_all ? process->info.lost : 0;

    for (const struct meta_span *gap = process->gaps.items; gap != ARRAY_END(process->gaps);
         gap++) {
        if (is_read(meta, process, gap) && (!has_all || gap->kind != CT__GAP_CAUSE__GAP_RING_FULL))
            lost = MIN(lost + gap->events, MAX_LOST);
    }
    process->info.lost = lost;
}

int meta_gaps_choose(struct metadata *meta, int64_t capture, int64_t *attempt, struct error *err)
{
    int rc = capture ? find_capture(meta, capture, err) : 0;
    int64_t seen = UNKNOWN, latest = 0;

    MAP_EACH (slot, &meta->processes) {
        struct meta_process *process = slot->pointer;

        /* A capture may have been downloaded without the batches around it, which is no loss. */
        if (!capture && !find_missing(process))
            return error_no_memory(err);
        count_lost(meta, process);
        latest = MAX(latest, process->info.attempt);
        if (!process->info.is_host && lived_in(process, process->stream->chosen))
            seen = MAX(seen, process->info.attempt);
    }
    if (*attempt == UNKNOWN && seen < latest)
        *attempt = seen;
    return rc;
}

static bool is_drawn(const struct metadata *meta, const struct meta_process *process,
                     const struct meta_span *window)
{
    return process->is_head && !window->is_trimmed && lived_in(process, window) &&
           (meta->capture ? window == process->stream->chosen : !window->is_recall);
}

static void measure_process(const struct metadata *meta, struct meta_process *process)
{
    const struct meta_stream *stream = process->stream;
    Ct__Process *info = &process->info;

    info->first_ns = MAX(info->first_ns, info->reset_ns);
    if (meta->capture || info->last_ns < info->reset_ns)
        info->rows = 0;
    if (meta->capture && stream->chosen)
        info->last_ns = MIN(info->last_ns, stream->chosen->last_ns);
    for (const struct meta_span *window = stream->windows.items;
         window != ARRAY_END(stream->windows); window++) {
        if (is_drawn(meta, process, window))
            batch_count_row(info, window->first_ns, window->last_ns);
    }
    for (const struct meta_span *gap = process->gaps.items; gap != ARRAY_END(process->gaps);
         gap++) {
        if (!meta->capture && !gap->is_trimmed && is_read(meta, process, gap))
            batch_count_row(info, MAX(gap->first_ns, info->reset_ns), gap->last_ns);
    }
}

void meta_gaps_measure(struct metadata *meta)
{
    MAP_EACH (slot, &meta->processes)
        measure_process(meta, slot->pointer);
    MAP_EACH (slot, &meta->streams) {
        struct meta_stream *stream = slot->pointer;

        if (stream->chosen)
            stream->last_ns = MIN(stream->last_ns, stream->chosen->last_ns);
        else if (meta->capture && map_find(&meta->trace->host_by_name, stream->clock->host) &&
                 stream->has_processes)
            trace_note(meta->trace, "", "%s did not take part in capture %u",
                       trace_name(meta->trace, stream->clock->host), meta->capture);
    }
}

static struct event slice_of(struct metadata *meta, const struct meta_span *span, const char *name)
{
    return (struct event){span->first_ns, span->last_ns,
                          .name = string_table_add_string(&meta->trace->names, name),
                          .category = CATEGORY_TRACER, .shape = SHAPE_SLICE};
}

struct gap_pass {
    struct metadata *meta;
    meta_span_visitor *visit;
    void *context;
    uint64_t dropped[ARRAY_LEN(causes)];
};

static int draw_held(struct gap_pass *d, const struct meta_process *process, int64_t first_ns,
                     int64_t last_ns, struct error *err)
{
    struct meta_span span = {first_ns, .last_ns = last_ns};
    struct event event = slice_of(d->meta, &span, TRIMMED_BY_CHOICE);

    return first_ns < last_ns ? d->visit(d->context, process, &event, err) : 0;
}

/* Marks the times whose detail --keep-last has not released, so that they do not look idle. The
 * windows must be sorted by start. */
static int draw_time_without_detail(struct gap_pass *d, const struct meta_process *process,
                                    struct error *err)
{
    const meta_spans *windows = &process->stream->windows;
    int64_t from_ns = process->info.first_ns, until_ns = process->held_until_ns, window_ns = 0;
    int rc = 0;

    if (!until_ns || !process->is_head || d->meta->capture)
        return 0;
    for (const struct meta_span *window = windows->items; window != ARRAY_END(*windows) && rc == 0;
         window++) {
        rc = draw_held(d, process, from_ns, MIN(window->first_ns, until_ns), err);
        from_ns = MAX(from_ns, window->last_ns);
        window_ns = window->last_ns - window->first_ns;
    }
    /* After a failure, the other ranks run on for a moment past the window. That needs no mark. */
    if (rc < 0 || until_ns - from_ns < window_ns / 10)
        return rc;
    return draw_held(d, process, from_ns, until_ns, err);
}

static int draw_process(struct gap_pass *d, const struct meta_process *process, struct error *err)
{
    const meta_spans *windows = &process->stream->windows;
    int rc = draw_time_without_detail(d, process, err);

    for (const struct meta_span *gap = process->gaps.items;
         gap != ARRAY_END(process->gaps) && rc == 0; gap++) {
        struct event event = slice_of(d->meta, gap, "lost events");

        if (!is_read(d->meta, process, gap))
            continue;
        fields_set(&event.fields, FIELD_CALLS, (int64_t)gap->events);
        fields_set(&event.fields, FIELD_CAUSE,
                   string_table_add_string(&d->meta->trace->names, causes[gap->kind].cause));
        d->dropped[gap->kind] = MIN(d->dropped[gap->kind] + gap->events, MAX_LOST);
        rc = d->visit(d->context, process, &event, err);
    }
    for (const struct meta_span *window = windows->items; window != ARRAY_END(*windows) && rc == 0;
         window++) {
        if (!is_drawn(d->meta, process, window))
            continue;
        struct event event =
            slice_of(d->meta, window, path_format("capture %u", window->kind).text);

        rc = d->visit(d->context, process, &event, err);
    }
    return rc;
}

static int compare_starts(const void *a, const void *b)
{
    return COMPARE(((const struct meta_span *)a)->first_ns,
                   ((const struct meta_span *)b)->first_ns);
}

int meta_gaps_draw(struct metadata *meta, meta_span_visitor *visit, void *context,
                   struct error *err)
{
    struct gap_pass drawing = {meta, visit, context, {0}};
    int rc = 0;

    /* With a capture they are not sorted, because `chosen` points into the array. */
    MAP_EACH (slot, &meta->streams) {
        if (!meta->capture)
            ARRAY_SORT(((struct meta_stream *)slot->pointer)->windows, compare_starts);
    }
    MAP_EACH (slot, &meta->processes) {
        const struct meta_process *process = slot->pointer;

        if (rc == 0 && process->rank >= 0 && !process->info.is_host)
            rc = draw_process(&drawing, process, err);
    }
    for (size_t i = 0; i < ARRAY_LEN(causes); i++) {
        if (drawing.dropped[i] && causes[i].remedy)
            trace_note(meta->trace, "", "%s, so its oldest %s events were dropped; %s",
                       causes[i].cause, text_count((int64_t)drawing.dropped[i]).text,
                       causes[i].remedy);
    }
    if (drawing.dropped[CT__GAP_CAUSE__GAP_MISSING])
        trace_note(meta->trace, "",
                   "batches are missing that held %s events; give the job's store together with "
                   "all its spools, if they still exist",
                   text_count((int64_t)drawing.dropped[CT__GAP_CAUSE__GAP_MISSING]).text);
    return rc;
}
