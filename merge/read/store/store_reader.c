#include "merge/read/store/store_reader.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/hash.h"
#include "base/model/step_name.h"
#include "base/text.h"
#include "merge/codec/json_scan.h"
#include "merge/read/common/args.h"
#include "merge/read/common/demangle.h"
#include "merge/read/gpu/correlate.h"
#include "merge/read/store/metadata_gaps.h"
#include "store/columns.h"
#include "store/orphan_rings.h"
#include "store/step_rows.h"

/* Under --keep-last, a slice that lasts this long is kept like a summary. */
#define LONG_SLICE_NS NS_PER_S

/* One half of a slice whose other half is in another batch. */
struct half {
    struct metadata_process *process;
    uint64_t id;
    bool holds_back; /* its batch did */
    int64_t words[];
};

struct reading {
    struct batch_reader files;
    struct metadata survey;
    struct trace *trace;
    const struct event_sink *sink;
    struct nccl_correlator *nccl;
    struct fault_correlator *stalls;
    ARRAY(struct metadata_process *) processes; /* of the current batch */
    struct map halves;                          /* by process and id */
    struct map demangled;                       /* name ids, by name id */
    bool holds_back;                            /* the current batch does */
    struct args args;
    struct json_scan scan;
    struct buffer text;

    /* The last event's track, which is usually the next one's too. */
    const struct metadata_process *last_process;
    uint64_t last_place;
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
    struct reading *reading = state;

    batch_reader_free(&reading->files);
    metadata_free(&reading->survey);
    nccl_correlator_destroy(reading->nccl);
    fault_correlator_destroy(reading->stalls);
    free(reading->processes.items);
    MAP_EACH (slot, &reading->halves)
        free(slot->pointer);
    map_free(&reading->halves);
    map_free(&reading->demangled);
    args_free(&reading->args);
    free(reading->scan.values.items);
    buffer_free(&reading->text);
    free(reading);
}

static int check_one_job(struct reading *reading, struct error *err)
{
    const struct string_table *jobs = &reading->survey.jobs;

    reading->trace->job =
        string_table_add_string(&reading->trace->names, string_table_get(jobs, 1));
    if (jobs->offsets.count <= 1)
        return 0;
    return error_set(err, -EINVAL,
                     "the inputs hold %zu jobs (%s, %s%s); name the store and spools of one",
                     jobs->offsets.count, string_table_get(jobs, 1), string_table_get(jobs, 2),
                     jobs->offsets.count > 2 ? ", ..." : "");
}

static int explain_lack(const struct reading *reading, const char *path, int rc, struct error *err)
{
    for (size_t i = 0; i < reading->files.files.count; i++) {
        const struct batch_file *file = &reading->files.files.items[i];

        if (file->damaged_bytes)
            return error_set(err, rc,
                             "cannot use %s: %s, as far as it can be read; %s is damaged or cut "
                             "short at byte %lld",
                             path, err->message, file->path, (long long)file->first_damage);
    }
    return error_set(err, rc, "cannot use %s: %s", path, err->message);
}

static int open_store(const struct input_request *request, const struct input_file *files,
                      size_t count, struct trace *trace, void **state, struct error *err)
{
    struct reading *reading = calloc(1, sizeof(*reading));
    int64_t attempt = request->attempt;
    int rc = reading ? 0 : error_no_memory(err);

    if (rc < 0)
        return rc;
    *state = reading;
    args_start(&reading->args, trace);
    reading->trace = reading->survey.trace = trace;
    for (size_t i = 0; i < count && rc == 0; i++)
        rc = (orphan_rings_detect(files[i].path) ? orphan_rings_add : batch_reader_add)(
            &reading->files, files[i].path, err);
    if (rc == 0)
        rc = batch_reader_scan(&reading->files, metadata_take, &reading->survey, err);
    if (rc == 0)
        rc = check_one_job(reading, err);
    if (rc < 0)
        return rc;
    if ((rc = metadata_gaps_choose(&reading->survey, request->capture, &attempt, err)) == 0)
        rc = metadata_identify(&reading->survey, attempt, err);
    if (rc < 0)
        return rc == -ENOENT ? explain_lack(reading, files[0].path, rc, err) : rc;
    metadata_gaps_settle(&reading->survey);
    return metadata_align(&reading->survey, err);
}

/* What tells a process's tracks of one kind apart. */
static uint64_t place_of(const struct event *event, enum track_kind kind)
{
    if (kind == TRACK_SAMPLES)
        return event->name;
    return kind >= TRACK_GPU ? trace_gpu_place(event) : event->track;
}

static uint32_t name_track(struct reading *reading, const struct metadata_process *process,
                           const struct event *event)
{
    const struct map_slot *given = map_find(&reading->survey.thread_names,
                                            metadata_thread_key(process->told.id, event->track));
    enum track_kind kind = trace_track_kind(event);
    struct buffer thread = {0}, name = {0};
    bool is_named = given && given->number, is_main = event->track == process->told.pid;

    if (kind == TRACK_SAMPLES)
        return event->name;
    if (event->category == CATEGORY_TRACER)
        buffer_add_string(&thread, category_name(CATEGORY_TRACER));
    else if (is_named)
        buffer_add_string(&thread, trace_name(reading->trace, given->number));
    else
        buffer_printf(&thread, "%s %u",
                      is_main ? trace_name(reading->trace, process->program) : "thread",
                      event->track);
    trace_add_track_name(&name, event, buffer_string(&thread));
    if (process->ordinal > 1 && (kind >= TRACK_GPU || !(is_named || is_main)))
        buffer_printf(&name, " of process %u", process->told.pid);

    uint32_t id = string_table_add(&reading->trace->names, name.data, name.size);
    buffer_free(&thread);
    buffer_free(&name);
    return id;
}

/* Turns the event's thread into its track. */
static bool find_track(struct reading *reading, const struct metadata_process *process,
                       struct event *event)
{
    enum track_kind kind = trace_track_kind(event);
    uint64_t place = place_of(event, kind);

    if (process != reading->last_process || place != reading->last_place ||
        kind != reading->last_kind) {
        /* A host's samples are one series, however many node agents it has had. */
        int64_t track = trace_track(reading->trace, (uint32_t)process->rank, kind,
                                    hash_pair(process->told.is_host ? 0 : process->told.id, place));
        if (track < 0)
            return false;
        if (!reading->trace->tracks.items[track].name)
            reading->trace->tracks.items[track].name = name_track(reading, process, event);
        reading->last_process = process;
        reading->last_place = place;
        reading->last_kind = kind;
        reading->last_track = (uint32_t)track;
    }
    event->track = reading->last_track;
    return true;
}

/* They are stored as a name, which the job may have filled with anything. */
static void take_args(struct reading *reading, struct event *event)
{
    const char *members = trace_name(reading->trace, (uint64_t)event->fields.value[FIELD_ARGS]);

    event->fields.present &= ~FIELD_BIT(FIELD_ARGS);
    reading->text.size = 0;
    buffer_printf(&reading->text, "{%s}", members);
    reading->scan.recorded_depth = JSON_MAX_DEPTH;
    if (!json_scan_buffer(&reading->scan, &reading->text))
        return;
    JSON_EACH (member, reading->scan.values.items)
        args_take_member(&reading->args, member, event, event_communicates(event));
    args_finish(&reading->args, event);
}

static int deliver(struct reading *reading, const struct metadata_process *process,
                   struct event *event, struct error *err)
{
    const uint64_t numbered_by_process =
        FIELD_BIT(FIELD_CORRELATION) | FIELD_BIT(FIELD_OPERATION) | FIELD_BIT(FIELD_ADDRESS);

    if (event->category != CATEGORY_TRACER &&
        !metadata_gaps_admit(&reading->survey, process, event->start_ns))
        return 0;
    int64_t start_ns = metadata_map(process->stream->clock, event->start_ns);
    int64_t end_ns = metadata_map(process->stream->clock, event->end_ns);

    if (!find_track(reading, process, event))
        return error_no_memory(err);
    event->start_ns = CLAMP(start_ns, 0, EVENT_MAX_NS);
    event->end_ns = CLAMP(end_ns, event->start_ns, EVENT_MAX_NS);
    /* What begins in a capture is kept whole. */
    if (reading->survey.capture)
        reading->trace->duration_ns = MAX(reading->trace->duration_ns, event->end_ns);
    if (fields_has(&event->fields, FIELD_ARGS))
        take_args(reading, event);
    if (event->category == CATEGORY_KERNEL)
        event->name = demangle_name(&reading->trace->names, &reading->demangled, event->name);
    if (process->ordinal && (event->fields.present & numbered_by_process))
        fields_set(&event->fields, FIELD_PROCESS, process->ordinal);

    int rc = nccl_correlator_take(reading->nccl, event, err);
    if (rc == 0)
        rc = fault_correlator_take(reading->stalls, event, err);
    return rc == 0 ? reading->sink->take(reading->sink->context, event, err) : MIN(rc, 0);
}

/* Cuts one of the probe's notes on its own recording to the time that is read. False if nothing is
 * left. The windows of a process say nothing within one capture. */
static bool clip_tracer_event(const struct reading *reading, const struct metadata_process *process,
                              struct event *event)
{
    const struct metadata_span *chosen = process->stream->chosen;

    event->start_ns = MAX(event->start_ns, process->told.reset_ns);
    if (reading->survey.capture) {
        if (!chosen || text_after(trace_name(reading->trace, event->name), "capture"))
            return false;
        event->start_ns = MAX(event->start_ns, chosen->first_ns);
        event->end_ns = MIN(event->end_ns, chosen->last_ns);
    }
    return event->start_ns <= event->end_ns;
}

static int deliver_recorded(struct reading *reading, const struct metadata_process *process,
                            struct event *event, struct error *err)
{
    if (event->category == CATEGORY_TRACER && !clip_tracer_event(reading, process, event))
        return 0;
    return deliver(reading, process, event, err);
}

static int keep_half(struct map_slot *slot, struct metadata_process *process, uint64_t id,
                     bool holds_back, const struct event *event, struct error *err)
{
    int64_t words[EVENT_MAX_WORDS];
    size_t size = (size_t)(event_pack(event, words) - words) * sizeof(*words);
    struct half *half = malloc(sizeof(*half) + size);

    if (!half)
        return error_no_memory(err);
    *half = (struct half){process, id, holds_back};
    memcpy(half->words, words, size);
    slot->pointer = half;
    return 0;
}

/* The halves of any slice are sent, and must not pass for the few that were recorded. */
static bool is_stray_detail(const struct reading *reading, const struct metadata_process *process,
                            const struct event *event)
{
    return event->end_ns - event->start_ns < LONG_SLICE_NS &&
           !event_is_summary(event, trace_name(reading->trace, event->name)) &&
           !metadata_gaps_have_window(process->stream, event->start_ns, event->end_ns);
}

/* Either half may come first, since another thread can end a range. */
static int take_half(struct reading *reading, struct metadata_process *process, uint64_t id,
                     struct event *event, struct error *err)
{
    struct map_slot *slot = map_insert(&reading->halves, hash_pair(process->told.id, id));
    struct event other;

    if (!slot)
        return error_no_memory(err);
    if (!slot->pointer)
        return keep_half(slot, process, id, reading->holds_back, event, err);
    event_unpack(&other, ((struct half *)slot->pointer)->words);
    if (other.shape == event->shape)
        return 0;
    bool holds_back = reading->holds_back || ((struct half *)slot->pointer)->holds_back;

    free(slot->pointer);
    map_remove(&reading->halves, slot);

    struct event *open = event->shape == SHAPE_OPEN ? event : &other;
    const struct event *close = event->shape == SHAPE_OPEN ? &other : event;

    open->shape = SHAPE_SLICE;
    open->end_ns = close->end_ns;
    fields_merge(&open->fields, &close->fields);
    return holds_back && is_stray_detail(reading, process, open)
               ? 0
               : deliver_recorded(reading, process, open, err);
}

static int take_row(void *context, uint32_t position, uint64_t id, struct event *event,
                    struct error *err)
{
    struct reading *reading = context;
    struct metadata_process *process = reading->processes.items[position];

    if (!process || process->rank < 0 ||
        process->told.is_host != (event->category == CATEGORY_SAMPLE))
        return 0;
    if (event_is_half(event))
        return take_half(reading, process, id, event, err);
    return deliver_recorded(reading, process, event, err);
}

static struct event summary_of(struct reading *reading, Ct__StepKind kind,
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
                          .name = string_table_add_string(&reading->trace->names, name),
                          .category = CATEGORY_TRACER, .shape = SHAPE_SLICE};

    fields_set(&event.fields, FIELD_BUSY_NS, row->busy_ns);
    if (row->number >= 0)
        fields_set(&event.fields, number_fields[kind], row->number);
    return event;
}

static int deliver_summaries(struct reading *reading, const Ct__StepRows *message,
                             struct error *err)
{
    const struct metadata_process *process =
        map_pointer(&reading->survey.processes, message->process);
    step_rows rows = {0};

    if (!process || process->rank < 0 || process->told.is_host)
        return 0;
    int rc = step_rows_decode(message, &rows, err);

    for (size_t i = 0; i < rows.count && rc == 0; i++) {
        struct event event = summary_of(reading, message->kind, &rows.items[i]);

        if (metadata_gaps_admit(&reading->survey, process, event.start_ns))
            rc = deliver(reading, process, &event, err);
    }
    free(rows.items);
    return rc;
}

static int take_batch(void *context, const Ct__Batch *batch, struct columns *columns,
                      struct error *err)
{
    struct reading *reading = context;

    for (size_t i = 0; i < batch->n_steps; i++) {
        int rc = deliver_summaries(reading, batch->steps[i], err);

        if (rc < 0)
            return rc;
    }
    if (!columns)
        return 0;
    reading->holds_back = batch->holds_back;
    reading->processes.count = 0;
    for (size_t i = 0; i < batch->n_processes; i++) {
        if (!ARRAY_PUSH(reading->processes,
                        map_pointer(&reading->survey.processes, batch->processes[i]->id)))
            return error_no_memory(err);
    }
    return columns_visit(columns, &reading->trace->names, take_row, reading, err);
}

/* A beginning alone is a call that never returned. An end alone is all that is left of an event
 * whose batch is missing, which the survey has noted, or NVTX ending a range twice. */
static int deliver_unfinished(struct reading *reading, struct error *err)
{
    int rc = 0;

    MAP_EACH (slot, &reading->halves) {
        const struct half *half = slot->pointer;
        struct event event;

        event_unpack(&event, half->words);
        if (event.shape != SHAPE_OPEN || rc < 0)
            continue;
        event.shape = SHAPE_SLICE;
        event.end_ns = metadata_last_alive_ns(half->process);
        fields_set(&event.fields, FIELD_UNFINISHED, 1);
        rc = deliver_recorded(reading, half->process, &event, err);
    }
    return rc;
}

static int deliver_span(void *context, const struct metadata_process *process, struct event *event,
                        struct error *err)
{
    return deliver(context, process, event, err);
}

static int read_store(void *state, const struct sort_budget *budget, const struct event_sink *sink,
                      struct error *err)
{
    struct reading *reading = state;

    reading->sink = sink;
    reading->nccl = nccl_correlator_create(reading->trace, budget);
    reading->stalls = fault_correlator_create(reading->trace, budget);
    if (!reading->nccl || !reading->stalls)
        return error_no_memory(err);
    int rc = batch_reader_scan_columns(&reading->files, take_batch, reading, err);

    for (size_t i = 0; i < reading->files.files.count; i++) {
        const struct batch_file *file = &reading->files.files.items[i];

        if (file->damaged_bytes)
            trace_note(reading->trace, "",
                       "%s is damaged or cut short at byte %lld; %s were skipped and the "
                       "rest was read",
                       file->path, (long long)file->first_damage,
                       text_bytes((double)file->damaged_bytes).text);
    }
    if (rc == 0)
        rc = deliver_unfinished(reading, err);
    if (rc == 0)
        rc = metadata_gaps_draw(&reading->survey, deliver_span, reading, err);
    if (rc == 0)
        rc = nccl_correlator_finish(reading->nccl, sink, err);
    if (rc == 0)
        rc = fault_correlator_finish(reading->stalls, sink, err);
    return rc < 0 || metadata_gather_notes(&reading->survey) ? rc : error_no_memory(err);
}

bool store_place(void *state, size_t rank, int64_t unix_ns, int64_t *time_ns)
{
    return metadata_place(&((struct reading *)state)->survey, rank, unix_ns, time_ns);
}

const struct trace_format store_format = {
    .name = "clustertrace store",
    .detect_path = store_detect,
    .reader = &(const struct native_reader){open_store, read_store, close_store},
};
