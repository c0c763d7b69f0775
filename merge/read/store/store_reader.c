#include "merge/read/store/store_reader.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/model/step_name.h"
#include "base/text.h"
#include "merge/read/common/args.h"
#include "merge/read/common/demangle.h"
#include "merge/read/gpu/correlate.h"
#include "merge/read/store/metadata.h"
#include "merge/read/store/orphan_spool.h"
#include "store/columns.h"
#include "store/orphan_rings.h"
#include "store/step_rows.h"
#include "store/trim/range_summary.h"

/* Under --keep-last, a slice that lasts this long is kept even outside a capture, like a
 * summary. */
#define LONG_SLICE_NS NS_PER_S

/* The begin or the end of a slice, waiting for the other one, which is in another batch. */
struct slice_half {
    struct meta_process *process;
    bool holds_back; /* it came in a batch whose detail --keep-last held back */
    int64_t words[];
};

struct store_in {
    struct batch_reader files;
    struct metadata meta;
    struct trace *trace;
    const struct event_sink *sink;
    struct nccl_correlator *nccl;
    struct fault_correlator faults;
    ARRAY(struct meta_process *) processes; /* of the current batch */
    struct map halves;                      /* by process and slice id */
    struct map demangled;                   /* a cache for demangle_name() */
    /* --keep-last held back the current batch's detail. */
    bool holds_back;
    struct args args;

    /* A cache of the last event's track, which is usually the next one's too. */
    const struct meta_process *last_process;
    uint64_t last_key;
    enum track_kind last_kind;
    uint32_t last_track;
};

bool store_detect(const char *path)
{
    uint32_t *files = NULL;
    struct error ignored;
    struct stat status;
    size_t count = 0;
    char head[16];

    if (stat(path, &status) < 0)
        return false;
    if (orphan_rings_detect(path))
        return true;
    if (S_ISREG(status.st_mode))
        return file_read_text(path, head, sizeof(head)) == 0 && segment_detect(head, strlen(head));
    segment_list(path, &files, &count, &ignored);
    free(files);
    return count;
}

static void close_store(void *state)
{
    struct store_in *reader = state;

    batch_reader_free(&reader->files);
    metadata_free(&reader->meta);
    nccl_correlator_destroy(reader->nccl);
    sorter_destroy(reader->faults.sorter);
    free(reader->processes.items);
    map_free_with_values(&reader->halves);
    map_free(&reader->demangled);
    args_free(&reader->args);
}

static int take_metadata(void *state, const Ct__Batch *batch, struct error *err)
{
    struct store_in *reader = state;
    int rc = metadata_take(&reader->meta, batch, err);

    metadata_note_store(&reader->meta, batch, reader->files.scanning);
    return rc;
}

/* Adds the path to the error, and any damage that may be the reason why no rank was found. */
static int explain_no_ranks(const struct store_in *reader, const char *path, int rc,
                            struct error *err)
{
    for (size_t i = 0; i < reader->files.files.count; i++) {
        const struct batch_file *file = &reader->files.files.items[i];

        if (file->damaged_bytes)
            return error_set(err, rc,
                             "cannot use %s: %s, as far as it can be read; %s is damaged or cut "
                             "short at byte %lld",
                             path, err->message, file->path, (long long)file->first_damage);
    }
    return error_set(err, rc, "cannot use %s: %s", path, err->message);
}

static int open_store(const struct input_request *request, const struct input_file *files,
                      size_t count, struct trace *trace, void *state, struct error *err)
{
    struct store_in *reader = state;
    int64_t attempt = request->attempt;
    int rc = 0;

    args_start(&reader->args, trace);
    reader->trace = reader->meta.trace = trace;
    for (size_t i = 0; i < count && rc == 0; i++)
        rc = (orphan_rings_detect(files[i].path) ? orphan_rings_add : batch_reader_add)(
            &reader->files, files[i].path, err);
    if (rc == 0)
        rc = batch_reader_scan(&reader->files, take_metadata, reader, err);
    if (rc == 0)
        rc = metadata_check_one_run(&reader->meta, err);
    if (rc < 0)
        return rc;
    trace->job = string_table_add_string(&trace->names, string_table_get(&reader->meta.jobs, 1));
    if ((rc = meta_gaps_choose(&reader->meta, request->capture, &attempt, err)) == 0)
        rc = metadata_identify(&reader->meta, attempt, err);
    if (rc < 0)
        return rc == -ENOENT ? explain_no_ranks(reader, files[0].path, rc, err) : rc;
    meta_gaps_measure(&reader->meta);
    return metadata_align(&reader->meta, err);
}

/* Returns what tells a process's tracks of one kind apart. */
static uint64_t track_key(const struct event *event, enum track_kind kind)
{
    if (kind == TRACK_SAMPLES)
        return event->name;
    if (event_is_python_stack(event))
        return (uint64_t)event->category << 32 | event->track;
    return kind >= TRACK_GPU ? trace_gpu_place(event) : event->track;
}

static uint32_t name_track(struct store_in *reader, const struct meta_process *process,
                           const struct event *event)
{
    uint64_t given =
        map_get(&reader->meta.thread_names, metadata_thread_key(process->info.id, event->track));
    enum track_kind kind = trace_track_kind(event);
    struct buffer thread = {0}, name = {0};
    bool is_named = given, is_main = event->track == process->info.pid;

    if (kind == TRACK_SAMPLES)
        return event->name;
    if (event->category == CATEGORY_TRACER)
        buffer_add_string(&thread, category_name(CATEGORY_TRACER));
    else if (is_named)
        buffer_add_string(&thread, trace_name(reader->trace, given));
    else
        buffer_printf(&thread, "%s %u",
                      is_main ? trace_name(reader->trace, process->program) : "thread",
                      event->track);
    trace_add_track_name(&name, event, buffer_string(&thread));
    if (process->ordinal > 1 && (kind >= TRACK_GPU || !(is_named || is_main)))
        buffer_printf(&name, " of process %u", process->info.pid);

    uint32_t id = string_table_add(&reader->trace->names, name.data, name.size);
    buffer_free(&thread);
    buffer_free(&name);
    return id;
}

/* Replaces the thread id in event->track with the index of its track. Returns false when out of
 * memory. */
static bool find_track(struct store_in *reader, const struct meta_process *process,
                       struct event *event)
{
    enum track_kind kind = trace_track_kind(event);
    uint64_t key = track_key(event, kind);

    if (process != reader->last_process || key != reader->last_key || kind != reader->last_kind) {
        /* A host's samples share one track, even if it has had several node agents. */
        int64_t track = trace_track(reader->trace, (uint32_t)process->rank, kind,
                                    hash_pair(process->info.is_host ? 0 : process->info.id, key));
        if (track < 0)
            return false;
        if (!reader->trace->tracks.items[track].name)
            reader->trace->tracks.items[track].name = name_track(reader, process, event);
        reader->last_process = process;
        reader->last_key = key;
        reader->last_kind = kind;
        reader->last_track = (uint32_t)track;
    }
    event->track = reader->last_track;
    return true;
}

/* Parses the arguments that the job gave an event. They are stored as a name, and may be any text,
 * so they are dropped unless they are valid JSON members. */
static void take_args(struct store_in *reader, struct event *event)
{
    const char *members = trace_name(reader->trace, (uint64_t)event->fields.value[FIELD_ARGS]);
    struct args *args = &reader->args;
    const struct json_value *object =
        json_scan_members(&args->scan, &args->copy, members, strlen(members), JSON_MAX_DEPTH);

    event->fields.present &= ~FIELD_BIT(FIELD_ARGS);
    JSON_EACH (member, object)
        args_take_member(args, member, event, event_communicates(event));
    args_finish(args, event);
}

/* Aligns an event and passes it on. The correlators keep some GPU events until all have been
 * read. */
static int deliver(void *context, const struct meta_process *process, struct event *event,
                   struct error *err)
{
    struct store_in *reader = context;
    const uint64_t numbered_by_process =
        FIELD_BIT(FIELD_CORRELATION) | FIELD_BIT(FIELD_OPERATION) | FIELD_BIT(FIELD_ADDRESS);

    if (event->category != CATEGORY_TRACER &&
        !meta_gaps_admit(&reader->meta, process, event->start_ns))
        return 0;
    int64_t start_ns = metadata_map(process->stream->clock, event->start_ns);
    int64_t end_ns = metadata_map(process->stream->clock, event->end_ns);

    /* These are recorded even while paused, in case they never end, and so may lie outside the
     * trace's time. */
    if (event->category == CATEGORY_PYTHON_STACK) {
        if (fields_has(&event->fields, FIELD_CANCELLED))
            return 0;
        start_ns = MIN(start_ns, reader->trace->duration_ns);
        end_ns = MIN(end_ns, reader->trace->duration_ns);
    }
    if (event_is_python_stack(event) && process->is_head && event->track == process->info.pid)
        fields_set(&event->fields, FIELD_MAIN_THREAD, 1);
    if (!find_track(reader, process, event))
        return error_no_memory(err);
    event->start_ns = CLAMP(start_ns, 0, EVENT_MAX_NS);
    event->end_ns = CLAMP(end_ns, event->start_ns, EVENT_MAX_NS);
    /* An event that begins in a capture is kept whole, even if it ends after it. */
    if (reader->meta.capture)
        reader->trace->duration_ns = MAX(reader->trace->duration_ns, event->end_ns);
    if (fields_has(&event->fields, FIELD_ARGS))
        take_args(reader, event);
    if (event->category == CATEGORY_KERNEL)
        event->name = demangle_name(&reader->trace->names, &reader->demangled, event->name);
    if (process->ordinal && (event->fields.present & numbered_by_process))
        fields_set(&event->fields, FIELD_PROCESS, process->ordinal);

    int rc = nccl_correlator_take(reader->nccl, event, err);
    if (rc == 0)
        rc = fault_correlator_take(&reader->faults, event, err);
    return rc == 0 ? reader->sink->take(reader->sink->context, event, err) : MIN(rc, 0);
}

/* Clips one of the probe's slices about its own recording to the time that is being read. Returns
 * false if nothing is left. When one capture is read, the probe's own capture windows add nothing,
 * and are dropped. */
static bool clip_tracer_event(const struct store_in *reader, const struct meta_process *process,
                              struct event *event)
{
    const struct meta_span *chosen = process->stream->chosen;

    event->start_ns = MAX(event->start_ns, process->info.reset_ns);
    if (reader->meta.capture) {
        if (!chosen || text_after(trace_name(reader->trace, event->name), "capture"))
            return false;
        event->start_ns = MAX(event->start_ns, chosen->first_ns);
        event->end_ns = MIN(event->end_ns, chosen->last_ns);
    }
    return event->start_ns <= event->end_ns;
}

static int deliver_recorded(struct store_in *reader, const struct meta_process *process,
                            struct event *event, struct error *err)
{
    if (event->category == CATEGORY_TRACER && !clip_tracer_event(reader, process, event))
        return 0;
    return deliver(reader, process, event, err);
}

static struct slice_half *copy_half(struct meta_process *process, bool holds_back,
                                    const struct event *event)
{
    int64_t words[EVENT_MAX_WORDS];
    size_t size = (size_t)(event_pack(event, words) - words) * sizeof(*words);
    struct slice_half *half = malloc(sizeof(*half) + size);

    if (half) {
        *half = (struct slice_half){process, holds_back};
        memcpy(half->words, words, size);
    }
    return half;
}

/* Whether a slice is detail that --keep-last should have held back. The begin and end of any slice
 * that spans two batches are sent regardless, and those few must not be mistaken for all that
 * ran. */
static bool is_stray_detail(const struct store_in *reader, const struct meta_process *process,
                            const struct event *event)
{
    return event->end_ns - event->start_ns < LONG_SLICE_NS &&
           !event_is_summary(event, trace_name(reader->trace, event->name)) &&
           !meta_gaps_have_window(process->stream, event->start_ns, event->end_ns);
}

/* The node sums up only the ranges that lie within one batch, so the others are added here. */
static int deliver_stray_detail(struct store_in *reader, const struct meta_process *process,
                                const struct event *event, struct error *err)
{
    if (!process->is_head || !range_summary_covers(event, trace_name(reader->trace, event->name)))
        return 0;
    struct range_sum sum = range_summary_of(0, event);
    struct event summary =
        range_summary_event(&sum, string_table_add_string(&reader->trace->names, RANGE_SUMMARY));

    return deliver_recorded(reader, process, &summary, err);
}

/* Whether the event is a summary of ranges that --keep-last went on to release. */
static bool is_superseded(const struct store_in *reader, const struct meta_process *process,
                          const struct event *event)
{
    return reader->holds_back && event->category == CATEGORY_TRACER &&
           !strcmp(trace_name(reader->trace, event->name), RANGE_SUMMARY) &&
           meta_gaps_have_window(process->stream, event->start_ns, event->end_ns);
}

/* Joins a begin or an end with its other half, or keeps it until that comes. Either may come first,
 * since one thread can end another's range. */
static int take_half(struct store_in *reader, struct meta_process *process, uint64_t id,
                     struct event *event, struct error *err)
{
    struct map_slot *slot = map_insert(&reader->halves, hash_pair(process->info.id, id));
    struct event other;

    if (!slot)
        return error_no_memory(err);
    if (!slot->pointer)
        return (slot->pointer = copy_half(process, reader->holds_back, event))
                   ? 0
                   : error_no_memory(err);
    event_unpack(&other, ((struct slice_half *)slot->pointer)->words);
    if (other.shape == event->shape)
        return 0;
    bool holds_back = reader->holds_back || ((struct slice_half *)slot->pointer)->holds_back;

    free(slot->pointer);
    map_remove(&reader->halves, slot);

    struct event *open = event->shape == SHAPE_OPEN ? event : &other;
    const struct event *close = event->shape == SHAPE_OPEN ? &other : event;

    open->shape = SHAPE_SLICE;
    open->end_ns = close->end_ns;
    fields_merge(&open->fields, &close->fields);
    return holds_back && is_stray_detail(reader, process, open)
               ? deliver_stray_detail(reader, process, open, err)
               : deliver_recorded(reader, process, open, err);
}

static int take_row(void *context, uint32_t position, uint64_t id, struct event *event,
                    struct error *err)
{
    struct store_in *reader = context;
    struct meta_process *process = reader->processes.items[position];

    if (!process || process->rank < 0 ||
        process->info.is_host != (event->category == CATEGORY_SAMPLE))
        return 0;
    if (event_is_half(event))
        return take_half(reader, process, id, event, err);
    if (is_superseded(reader, process, event))
        return 0;
    return deliver_recorded(reader, process, event, err);
}

static struct event summary_of(struct store_in *reader, Ct__StepKind kind,
                               const struct step_row *row)
{
    static const enum field number_fields[] = {
        [CT__STEP_KIND__STEP_KIND_COLLECTIVES] = FIELD_TAG,
        [CT__STEP_KIND__STEP_KIND_ROUNDS] = FIELD_CALLS,
        [CT__STEP_KIND__STEP_KIND_RANGES] = FIELD_STEP,
        [CT__STEP_KIND__STEP_KIND_NUMBERED_RANGES] = FIELD_STEP,
    };
    const char *name =
        kind == CT__STEP_KIND__STEP_KIND_COLLECTIVES ? COLLECTIVE_SUMMARY : STEP_SUMMARY;
    struct event event = {row->start_ns, row->end_ns,
                          .name = string_table_add_string(&reader->trace->names, name),
                          .category = CATEGORY_TRACER, .shape = SHAPE_SLICE};

    fields_set(&event.fields, FIELD_BUSY_NS, row->busy_ns);
    if (row->number >= 0)
        fields_set(&event.fields, number_fields[kind], row->number);
    return event;
}

static int deliver_summaries(struct store_in *reader, const Ct__StepRows *message,
                             struct error *err)
{
    const struct meta_process *process = map_pointer(&reader->meta.processes, message->process);
    step_rows rows = {0};

    if (!process || process->rank < 0 || process->info.is_host)
        return 0;
    int rc = step_rows_decode(message, &rows, err);

    for (size_t i = 0; i < rows.count && rc == 0; i++) {
        struct event event = summary_of(reader, message->kind, &rows.items[i]);

        if (meta_gaps_admit(&reader->meta, process, event.start_ns))
            rc = deliver(reader, process, &event, err);
    }
    free(rows.items);
    return rc;
}

static int take_batch(void *context, const Ct__Batch *batch, struct columns *columns,
                      struct error *err)
{
    struct store_in *reader = context;

    for (size_t i = 0; i < batch->n_steps; i++) {
        int rc = deliver_summaries(reader, batch->steps[i], err);

        if (rc < 0)
            return rc;
    }
    if (!columns)
        return 0;
    reader->holds_back = batch->holds_back;
    reader->processes.count = 0;
    for (size_t i = 0; i < batch->n_processes; i++) {
        if (!ARRAY_PUSH(reader->processes,
                        map_pointer(&reader->meta.processes, batch->processes[i]->id)))
            return error_no_memory(err);
    }
    return columns_visit(columns, &reader->trace->names, take_row, reader, err);
}

/* Delivers each begin without an end as a call that never returned. An end without a begin is
 * dropped: either its batch is missing, which has been noted, or an NVTX range was ended twice. */
static int deliver_unfinished(struct store_in *reader, struct error *err)
{
    int rc = 0;

    MAP_EACH (slot, &reader->halves) {
        const struct slice_half *half = slot->pointer;
        struct event event;

        event_unpack(&event, half->words);
        if (event.shape != SHAPE_OPEN || rc < 0)
            continue;
        event.shape = SHAPE_SLICE;
        event.end_ns = metadata_last_alive_ns(half->process);
        fields_set(&event.fields, FIELD_UNFINISHED, 1);
        rc = deliver_recorded(reader, half->process, &event, err);
    }
    return rc;
}

static int read_store(void *state, const struct sort_budget *budget, const struct event_sink *sink,
                      struct error *err)
{
    struct store_in *reader = state;

    reader->sink = sink;
    reader->nccl = nccl_correlator_create(reader->trace, budget);
    reader->faults.trace = reader->trace;
    reader->faults.sorter = sorter_create(budget, CORRELATE_PERCENT);
    if (!reader->nccl || !reader->faults.sorter)
        return error_no_memory(err);
    int rc = batch_reader_scan_columns(&reader->files, take_batch, reader, err);

    for (size_t i = 0; i < reader->files.files.count; i++) {
        const struct batch_file *file = &reader->files.files.items[i];

        if (file->damaged_bytes)
            trace_note(reader->trace, "",
                       "%s is damaged or cut short at byte %lld; %s were skipped and the "
                       "rest was read",
                       file->path, (long long)file->first_damage,
                       text_bytes((double)file->damaged_bytes).text);
    }
    if (rc == 0)
        rc = deliver_unfinished(reader, err);
    if (rc == 0)
        rc = meta_gaps_draw(&reader->meta, deliver, reader, err);
    if (rc == 0)
        rc = nccl_correlator_finish(reader->nccl, sink, err);
    if (rc == 0)
        rc = fault_correlator_finish(&reader->faults, sink, err);
    return rc < 0 || metadata_gather_notes(&reader->meta) ? rc : error_no_memory(err);
}

bool store_from_wall(void *state, size_t rank, int64_t unix_ns, int64_t *time_ns)
{
    return metadata_from_wall(&((struct store_in *)state)->meta, rank, unix_ns, time_ns);
}

const struct trace_format store_format = {
    .name = "clustertrace store",
    .detect_path = store_detect,
    .reader =
        &(const struct native_reader){sizeof(struct store_in), open_store, read_store, close_store},
};
