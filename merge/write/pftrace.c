/* Writes Perfetto's protobuf format: one sequence of track events, in compressed packets. Perfetto
 * sorts events by time, and keeps the file's order for equal times, so the tracks can be written
 * one after another. */
#include "merge/codec/pftrace_fields.h"

#include <stdlib.h>
#include <zlib.h>

#include "base/hash.h"
#include "merge/codec/gzip_file.h"
#include "merge/codec/protobuf.h"
#include "merge/write/args.h"
#include "merge/write/writer.h"

/* Perfetto asks that a packet stay under 512 KiB. */
#define BLOCK_BYTES (256 << 10)
#define COMPRESSION_LEVEL 3

/* Past this much interned text, the tables are cleared. */
#define MAX_INTERNED_BYTES (8 << 20)

#define SEQUENCE 1

/* A process's track has its pid as its uuid, and a row's has its tid. Counters' uuids lie above
 * both. */
#define FIRST_COUNTER_UUID (UINT64_C(1) << 34)

/* Perfetto gives legacy flows ids from 0, in the same space as these. */
#define FIRST_FLOW (UINT64_C(1) << 48)

enum intern_table {
    TABLE_CATEGORIES,
    TABLE_NAMES,
    TABLE_KEYS,
    TABLE_TEXTS,
    TABLE_JSON,
    TABLE_COUNT,
};

struct open_slice {
    int64_t end_ns;
    uint64_t arrivals[2]; /* the ids of the arrows that end in it, or 0 */
};

typedef ARRAY(struct open_slice) slice_stack;

struct pftrace_out {
    struct writer writer;
    struct gzip_file *output;
    struct buffer packets;
    struct args_walk args;

    struct string_table tables[TABLE_COUNT];
    bool has_empty[TABLE_COUNT];
    bool is_fresh; /* the next event must tell the reader that the tables were cleared */

    /* The last event, which is held so that arrows can still be added, and the strings that it is
     * the first to use. */
    struct buffer event, interned;
    int64_t event_ns;
    bool last_is_mark;

    ARRAY(slice_stack) lanes; /* of the track that is being written */
    int64_t first_tid;
    struct map counters;
};

static void compress_packets(const void *context, const struct buffer *packets,
                             struct hinted_text *text)
{
    struct buffer *out = &text->text;
    uLongf size = compressBound(packets->size);
    Bytef *zipped = malloc(size);

    (void)context;
    if (zipped && compress2(zipped, &size, (const Bytef *)packets->data, packets->size,
                            COMPRESSION_LEVEL) == Z_OK) {
        protobuf_add_heading(out, PF_TRACE_PACKET,
                             protobuf_sized_bytes(PF_PACKET_COMPRESSED, size));
        protobuf_add_bytes(out, PF_PACKET_COMPRESSED, zipped, size);
    } else {
        out->failed = true;
    }
    free(zipped);
}

static void flush(struct pftrace_out *pf)
{
    struct canvas *canvas = pf->writer.canvas;

    canvas_check_memory(canvas, !pf->event.failed && !pf->interned.failed && !pf->args.failed);
    if (canvas->rc == 0)
        canvas->rc =
            gzip_file_format(pf->output, compress_packets, NULL, &pf->packets, canvas->err);
    pf->packets.size = 0;
}

static size_t begin_packet(struct pftrace_out *pf)
{
    if (pf->packets.size >= BLOCK_BYTES)
        flush(pf);
    size_t packet = protobuf_begin(&pf->packets, PF_TRACE_PACKET);

    protobuf_add_number(&pf->packets, PF_PACKET_SEQUENCE, SEQUENCE);
    return packet;
}

static void forget_texts_if_many(struct pftrace_out *pf)
{
    size_t size = 0;

    for (int i = 0; i < TABLE_COUNT; i++)
        size += pf->tables[i].text.size;
    for (int i = 0; size > MAX_INTERNED_BYTES && i < TABLE_COUNT; i++) {
        string_table_clear(&pf->tables[i]);
        pf->has_empty[i] = false;
        pf->is_fresh = true;
    }
}

static void finish_event(struct pftrace_out *pf)
{
    struct buffer *out = &pf->packets;

    if (!pf->event.size)
        return;
    size_t packet = begin_packet(pf);

    protobuf_add_number(out, PF_PACKET_TIMESTAMP, (uint64_t)pf->event_ns);
    if (pf->is_fresh)
        protobuf_add_number(out, PF_PACKET_FLAGS, PF_FLAG_STATE_CLEARED);
    if (pf->interned.size)
        protobuf_add_bytes(out, PF_PACKET_INTERNED, pf->interned.data, pf->interned.size);
    protobuf_add_bytes(out, PF_PACKET_EVENT, pf->event.data, pf->event.size);
    protobuf_end(out, packet);
    pf->is_fresh = false;
    if (pf->interned.size)
        forget_texts_if_many(pf);
    pf->event.size = pf->interned.size = 0;
}

/* Emits the held event and begins another. `type` is 0 for a legacy event. */
static void start_event(struct pftrace_out *pf, int type, uint64_t track, int64_t time_ns)
{
    finish_event(pf);
    pf->event_ns = time_ns;
    if (type)
        protobuf_add_number(&pf->event, PF_EVENT_TYPE, (uint64_t)type);
    protobuf_add_number(&pf->event, PF_EVENT_TRACK, track);
}

/* Returns the id of a string, and adds its definition to the event if it is new. Strings and JSON
 * texts share one table of Perfetto's, with even and odd ids. */
static uint64_t intern(struct pftrace_out *pf, enum intern_table table, const char *text)
{
    static const int fields[TABLE_COUNT] = {PF_INTERNED_CATEGORY, PF_INTERNED_NAME, PF_INTERNED_KEY,
                                            PF_INTERNED_VALUE, PF_INTERNED_VALUE};
    struct string_table *names = &pf->tables[table];
    size_t known = names->offsets.count;
    uint64_t number = string_table_add_string(names, text);
    uint64_t id = table < TABLE_TEXTS ? number + 1 : 2 * (number + 1) + (table == TABLE_JSON);

    canvas_check_memory(pf->writer.canvas, !names->text.failed);
    if (number ? number > known : !pf->has_empty[table]) {
        size_t entry = protobuf_begin(&pf->interned, fields[table]);

        protobuf_add_number(&pf->interned, PF_ENTRY_ID, id);
        protobuf_add_text(&pf->interned, PF_ENTRY_TEXT, text);
        protobuf_end(&pf->interned, entry);
        pf->has_empty[table] |= !number;
    }
    return id;
}

static void add_labels(struct pftrace_out *pf, const char *category, const char *name)
{
    protobuf_add_number(&pf->event, PF_EVENT_CATEGORY_ID, intern(pf, TABLE_CATEGORIES, category));
    protobuf_add_number(&pf->event, PF_EVENT_NAME_ID, intern(pf, TABLE_NAMES, name));
}

static void add_annotation(struct pftrace_out *pf, const struct argument *argument)
{
    struct buffer *out = &pf->event;
    size_t annotation = protobuf_begin(out, PF_EVENT_ANNOTATION);
    bool is_json = argument->type == ARGUMENT_JSON;

    protobuf_add_number(out, PF_ANNOTATION_KEY_ID, intern(pf, TABLE_KEYS, argument->key));
    if (argument->type == ARGUMENT_INTEGER)
        protobuf_add_number(out, PF_ANNOTATION_INTEGER, (uint64_t)argument->integer);
    else if (argument->type == ARGUMENT_REAL)
        protobuf_add_real(out, PF_ANNOTATION_REAL, argument->real);
    else if (is_json && (*argument->text == 't' || *argument->text == 'f'))
        protobuf_add_number(out, PF_ANNOTATION_FLAG, *argument->text == 't');
    else
        protobuf_add_number(out, PF_ANNOTATION_TEXT_ID,
                            intern(pf, is_json ? TABLE_JSON : TABLE_TEXTS, argument->text));
    protobuf_end(out, annotation);
}

static void end_slices(struct pftrace_out *pf, size_t lane, int64_t until_ns)
{
    slice_stack *open = &pf->lanes.items[lane];

    while (open->count && open->items[open->count - 1].end_ns <= until_ns) {
        const struct open_slice *slice = &open->items[--open->count];

        start_event(pf, PF_TYPE_END,
                    (uint64_t)pf->first_tid + lane * pf->writer.canvas->trace->ranks.count,
                    slice->end_ns);
        for (size_t i = 0; i < ARRAY_LEN(slice->arrivals) && slice->arrivals[i]; i++)
            protobuf_add_fixed64(&pf->event, PF_EVENT_FLOW, slice->arrivals[i]);
    }
}

static void leave_track(struct pftrace_out *pf)
{
    for (size_t lane = 0; lane < pf->lanes.count; lane++) {
        end_slices(pf, lane, INT64_MAX);
        free(pf->lanes.items[lane].items);
    }
    pf->lanes.count = 0;
    finish_event(pf);
}

/* Emits a track descriptor. `details` holds its other fields, and is freed. */
static void add_track(struct pftrace_out *pf, uint64_t uuid, struct buffer *details)
{
    size_t packet = begin_packet(pf), track = protobuf_begin(&pf->packets, PF_PACKET_TRACK);

    protobuf_add_number(&pf->packets, PF_TRACK_UUID, uuid);
    buffer_add(&pf->packets, details->data, details->size);
    protobuf_end(&pf->packets, track);
    protobuf_end(&pf->packets, packet);
    canvas_check_memory(pf->writer.canvas, !details->failed);
    buffer_free(details);
}

static void add_process(struct writer *writer, int64_t pid, const char *name)
{
    struct buffer details = {0};
    size_t process = protobuf_begin(&details, PF_TRACK_PROCESS);

    protobuf_add_number(&details, PF_PROCESS_PID, (uint64_t)pid);
    protobuf_add_text(&details, PF_PROCESS_NAME, name);
    protobuf_end(&details, process);
    add_track((struct pftrace_out *)writer, (uint64_t)pid, &details);
}

static void add_row(struct writer *writer, const struct lane_row *row, const char *name)
{
    struct pftrace_out *pf = (struct pftrace_out *)writer;
    struct buffer details = {0};
    size_t thread = protobuf_begin(&details, PF_TRACK_THREAD);

    if (!row->lane) {
        leave_track(pf);
        pf->first_tid = row->tid;
    }
    canvas_check_memory(writer->canvas, ARRAY_PUSH(pf->lanes, (slice_stack){0}));
    protobuf_add_number(&details, PF_THREAD_PID, (uint64_t)row_pid(row));
    protobuf_add_number(&details, PF_THREAD_TID, (uint64_t)row->tid);
    protobuf_add_text(&details, PF_THREAD_NAME, name);
    protobuf_end(&details, thread);
    add_track(pf, (uint64_t)row->tid, &details);
}

static void add_slice(struct writer *writer, const struct lane_row *row, const struct event *event)
{
    struct pftrace_out *pf = (struct pftrace_out *)writer;
    const struct trace *trace = writer->canvas->trace;
    bool is_mark = event->shape == SHAPE_MARK;

    end_slices(pf, (size_t)row->lane, event->start_ns);
    start_event(pf, is_mark ? PF_TYPE_INSTANT : PF_TYPE_BEGIN, (uint64_t)row->tid, event->start_ns);
    add_labels(pf, trace_category_name(trace, event->category), trace_name(trace, event->name));
    args_walk_start(&pf->args, trace, &event->fields);
    for (struct argument argument; args_walk_next(&pf->args, &argument);)
        add_annotation(pf, &argument);
    pf->last_is_mark = is_mark;
    if (!is_mark)
        canvas_check_memory(
            writer->canvas,
            ARRAY_PUSH(pf->lanes.items[row->lane], (struct open_slice){.end_ns = event->end_ns}));
}

/* Writes another tool's arrow as a legacy flow, since only those can start and end in the middle of
 * a slice. */
static void add_kept_arrow(struct pftrace_out *pf, const struct lane_row *row,
                           const struct arrow_end *end)
{
    start_event(pf, 0, (uint64_t)row->tid, end->time_ns);
    add_labels(pf, end->category, end->name);
    size_t legacy = protobuf_begin(&pf->event, PF_EVENT_LEGACY);

    protobuf_add_number(&pf->event, PF_LEGACY_PHASE, end->starts ? 's' : 'f');
    protobuf_add_number(&pf->event, PF_LEGACY_ID, end->id);
    protobuf_add_number(&pf->event, PF_LEGACY_TO_ENCLOSING, true);
    protobuf_end(&pf->event, legacy);
}

/* Perfetto draws a flow from the earlier event with its id to the later one. A receive may begin
 * before its send does, so the id is attached to the receive's end. */
static void add_arrow(struct writer *writer, const struct lane_row *row,
                      const struct arrow_end *end)
{
    struct pftrace_out *pf = (struct pftrace_out *)writer;
    slice_stack *open = &pf->lanes.items[row->lane];

    if (end->kind == ARROW_KEPT) {
        add_kept_arrow(pf, row, end);
        return;
    }
    if (end->starts || pf->last_is_mark || !open->count) {
        protobuf_add_fixed64(&pf->event, PF_EVENT_FLOW, FIRST_FLOW + end->id);
    } else {
        uint64_t *arrivals = open->items[open->count - 1].arrivals;

        arrivals[arrivals[0] != 0] = FIRST_FLOW + end->id;
    }
}

static void add_counter_track(struct pftrace_out *pf, uint64_t uuid,
                              const struct counter_value *value, const char *series)
{
    struct buffer details = {0}, name = {0};

    buffer_printf(&name, "%s" PFTRACE_SERIES_SEPARATOR "%s", value->name, series);
    protobuf_add_number(&details, PF_TRACK_PARENT, (uint64_t)value->pid);
    protobuf_add_text(&details, PF_TRACK_NAME, buffer_string(&name));
    buffer_free(&name);
    size_t counter = protobuf_begin(&details, PF_TRACK_COUNTER);

    if (value->kept)
        protobuf_add_text(&details, PF_COUNTER_CATEGORY,
                          trace_category_name(pf->writer.canvas->trace, value->kept->category));
    protobuf_add_text(&details, PF_COUNTER_UNIT_NAME, series);
    protobuf_end(&details, counter);
    add_track(pf, uuid, &details);
}

static void add_series(struct pftrace_out *pf, const struct counter_value *value,
                       const char *series, double number)
{
    uint64_t key =
        hash_pair(hash_pair((uint64_t)value->pid, hash_string(value->name)), hash_string(series));
    struct map_slot *slot = map_insert(&pf->counters, key);

    canvas_check_memory(pf->writer.canvas, slot);
    if (!slot)
        return;
    if (!slot->number) {
        slot->number = FIRST_COUNTER_UUID + pf->counters.count;
        add_counter_track(pf, slot->number, value, series);
    }
    start_event(pf, PF_TYPE_COUNTER, slot->number, value->time_ns);
    protobuf_add_real(&pf->event, PF_EVENT_COUNTER_REAL, number);
}

static void add_counter(struct writer *writer, const struct counter_value *value)
{
    struct pftrace_out *pf = (struct pftrace_out *)writer;

    if (!value->kept) {
        add_series(pf, value, value->unit, value->value);
        return;
    }
    args_walk_start(&pf->args, writer->canvas->trace, &value->kept->fields);
    for (struct argument series; args_walk_next(&pf->args, &series);) {
        if (series.type == ARGUMENT_INTEGER)
            series.real = (double)series.integer;
        else if (series.type != ARGUMENT_REAL)
            series.real = strtod(series.text, NULL);
        add_series(pf, value, series.key, series.real);
    }
}

static void close_pftrace(struct writer *writer)
{
    struct pftrace_out *pf = (struct pftrace_out *)writer;

    leave_track(pf);
    flush(pf);
    for (int i = 0; i < TABLE_COUNT; i++)
        string_table_free(&pf->tables[i]);
    buffer_free(&pf->packets);
    buffer_free(&pf->event);
    buffer_free(&pf->interned);
    args_walk_free(&pf->args);
    map_free(&pf->counters);
    free(pf->lanes.items);
    free(pf);
}

/* The header is not compressed, so that the file's first bytes show that we wrote it. */
static void add_header(struct buffer *out, const struct canvas *canvas)
{
    size_t packet = protobuf_begin(out, PF_TRACE_PACKET);
    size_t bundle = protobuf_begin(out, PF_PACKET_CHROME_EVENTS);
    size_t entry = protobuf_begin(out, PF_BUNDLE_METADATA);

    protobuf_add_text(out, PF_METADATA_NAME, PFTRACE_HEADER_KEY);
    protobuf_add_text(out, PF_METADATA_TEXT, canvas->header);
    protobuf_end(out, entry);
    entry = protobuf_begin(out, PF_BUNDLE_METADATA);
    protobuf_add_text(out, PF_METADATA_NAME, PFTRACE_BASE_KEY);
    protobuf_add_number(out, PF_METADATA_INTEGER, (uint64_t)canvas->trace->base_unix_ns);
    protobuf_end(out, entry);
    protobuf_end(out, bundle);
    protobuf_end(out, packet);
}

static void add_clock(struct buffer *out, uint64_t id, int64_t time_ns)
{
    size_t clock = protobuf_begin(out, PF_SNAPSHOT_CLOCK);

    protobuf_add_number(out, PF_CLOCK_ID, id);
    protobuf_add_number(out, PF_CLOCK_TIMESTAMP, (uint64_t)time_ns);
    protobuf_end(out, clock);
}

/* Adds a clock snapshot, with which the viewer can show the time of day. */
static void add_wall_clock(struct pftrace_out *pf, int64_t base_unix_ns)
{
    size_t packet = begin_packet(pf),
           snapshot = protobuf_begin(&pf->packets, PF_PACKET_CLOCK_SNAPSHOT);

    add_clock(&pf->packets, PF_BOOTTIME, 0);
    add_clock(&pf->packets, PF_REALTIME, MAX(base_unix_ns, 0));
    protobuf_end(&pf->packets, snapshot);
    protobuf_end(&pf->packets, packet);
}

struct writer *pftrace_writer_create(struct canvas *canvas, struct gzip_file *output)
{
    struct pftrace_out *pf = calloc(1, sizeof(*pf));

    if (!pf)
        return NULL;
    pf->writer = (struct writer){canvas,    add_process, add_row, add_slice,
                                 add_arrow, add_counter, NULL,    close_pftrace};
    pf->output = output;
    pf->is_fresh = true;
    add_header(&pf->packets, canvas);
    canvas->rc = gzip_file_format(output, NULL, NULL, &pf->packets, canvas->err);
    add_wall_clock(pf, canvas->trace->base_unix_ns);
    return &pf->writer;
}
