/* Writes the XSpace files of XProf and TensorBoard, one for each rank. A protobuf message begins
 * with its size, and holds its lines one after another, so a file's events are held in chunks of a
 * spill buffer until the file is complete. */
#include "merge/codec/xplane_fields.h"

#include <stdlib.h>

#include "merge/codec/gzip_file.h"
#include "merge/codec/protobuf.h"
#include "merge/write/args.h"
#include "merge/write/writer.h"

#define CHUNK_BYTES (256 << 10)
#define CHUNKS_PERCENT 5

/* A file's names stay in memory, so past this much of them the rank continues in another file. */
#define MAX_NAME_BYTES (32 << 20)

/* An upper bound on what a name or a line takes in the file, apart from its text. */
#define ENTRY_BYTES 48

/* XProf shows at most this many devices. */
#define MAX_DEVICES 500

#define HOST_DEVICE (-1)

struct xplane_plane {
    int64_t device;
    struct string_table events, stats; /* a name's id in the file is its id here, plus 1 */
};

struct event_chunk {
    int64_t offset;
    size_t size_bytes;
};

struct xplane_line {
    size_t plane;
    struct buffer heading;
    ARRAY(struct event_chunk) chunks;
    struct buffer events; /* the events that follow those in the chunks */
    uint64_t size_bytes;
};

struct xplane_lane {
    uint32_t name;
    size_t line; /* its index plus 1, or 0 if it has no line in this file yet */
};

struct xplane_out {
    struct writer writer;
    const char *folder;
    int64_t limit_bytes;
    struct args_walk args;
    struct buffer text, out;

    ARRAY(struct xplane_lane) lanes; /* of the track that is being written */
    struct string_table lane_names;

    /* Of the file that is being collected. */
    uint32_t rank;
    int64_t part;
    ARRAY(struct xplane_plane) planes;
    ARRAY(struct xplane_line) lines;
    struct spill_buffer *chunks;
    int64_t event_bytes, name_bytes, held_bytes;
};

static uint64_t intern(struct xplane_out *xp, struct string_table *names, const char *text)
{
    size_t known = names->offsets.count;
    uint32_t number = string_table_add_string(names, text);

    canvas_check_memory(xp->writer.canvas, !names->text.failed);
    if (number > known)
        xp->name_bytes += (int64_t)strlen(text) + ENTRY_BYTES;
    return (uint64_t)number + 1;
}

static void add_stat(struct xplane_out *xp, struct buffer *out, int field,
                     struct xplane_plane *plane, const struct argument *argument)
{
    size_t stat = protobuf_begin(out, field);

    protobuf_add_number(out, XP_STAT_METADATA_ID, intern(xp, &plane->stats, argument->key));
    if (argument->type == ARGUMENT_INTEGER)
        protobuf_add_number(out, XP_STAT_INTEGER, (uint64_t)argument->integer);
    else if (argument->type == ARGUMENT_REAL)
        protobuf_add_real(out, XP_STAT_REAL, argument->real);
    else if (argument->type == ARGUMENT_TEXT)
        protobuf_add_number(out, XP_STAT_REFERENCE, intern(xp, &plane->stats, argument->text));
    else
        protobuf_add_text(out, XP_STAT_TEXT, argument->text);
    protobuf_end(out, stat);
}

static void add_names(struct buffer *out, int field, const struct string_table *names)
{
    for (uint64_t id = 1; id <= names->offsets.count + 1; id++) {
        size_t entry = protobuf_begin(out, field);

        protobuf_add_number(out, XP_MAP_KEY, id);
        size_t value = protobuf_begin(out, XP_MAP_VALUE);

        protobuf_add_number(out, XP_METADATA_ID, id);
        protobuf_add_text(out, XP_METADATA_NAME, string_table_get(names, id - 1));
        protobuf_end(out, value);
        protobuf_end(out, entry);
    }
}

static void write_out(struct xplane_out *xp, struct gzip_file *output)
{
    struct canvas *canvas = xp->writer.canvas;

    canvas_check_memory(canvas, !xp->text.failed && !xp->args.failed);
    if (canvas->rc == 0)
        canvas->rc = spill_buffer_check(xp->chunks, canvas->err);
    if (canvas->rc == 0)
        canvas->rc = gzip_file_format(output, NULL, NULL, &xp->out, canvas->err);
    xp->out.size = 0;
}

/* Appends a plane that has only stats. Unlike other integers they are unsigned, since XProf
 * requires that of its start time. */
static void add_plane_of_numbers(struct xplane_out *xp, const char *name, const char *const *keys,
                                 const int64_t *values, const char *header)
{
    struct buffer *out = &xp->out;
    struct xplane_plane plane = {0};
    size_t begun = protobuf_begin(out, XP_SPACE_PLANE);

    protobuf_add_text(out, XP_PLANE_NAME, name);
    for (; *keys; keys++) {
        size_t stat = protobuf_begin(out, XP_PLANE_STAT);

        protobuf_add_number(out, XP_STAT_METADATA_ID, intern(xp, &plane.stats, *keys));
        protobuf_add_number(out, XP_STAT_UNSIGNED, (uint64_t)*values++);
        protobuf_end(out, stat);
    }
    if (header)
        add_stat(xp, out, XP_PLANE_STAT, &plane,
                 &(struct argument){XPLANE_OURS, ARGUMENT_JSON, .text = header});
    add_names(out, XP_PLANE_STAT_METADATA, &plane.stats);
    protobuf_end(out, begun);
    string_table_free(&plane.stats);
}

static void add_description(struct xplane_out *xp)
{
    const struct trace *trace = xp->writer.canvas->trace;
    const char *host = trace_host_of(trace, xp->rank);
    int64_t start_ns = MAX(trace->base_unix_ns, 0);

    add_plane_of_numbers(
        xp, XPLANE_OURS,
        (const char *const[]){TIMELINE_RANK_KEY, TIMELINE_PART_KEY, "baseTimeNanoseconds", NULL},
        (int64_t[]){xp->rank, xp->part, trace->base_unix_ns}, xp->writer.canvas->header);
    add_plane_of_numbers(xp, XPLANE_ENVIRONMENT,
                         (const char *const[]){XPLANE_START_TIME, "profile_stop_time", NULL},
                         (int64_t[]){start_ns, start_ns + trace->duration_ns}, NULL);
    /* XProf lists each file as a host, under this name. */
    struct path name = exports_xplane_name(xp->rank, host, xp->part);

    name.text[strlen(name.text) - strlen(XPLANE_EXTENSION)] = '\0';
    protobuf_add_text(&xp->out, XP_SPACE_HOSTNAME, name.text);
}

static void write_line(struct xplane_out *xp, const struct xplane_line *line,
                       struct gzip_file *output)
{
    protobuf_add_heading(&xp->out, XP_PLANE_LINE, line->size_bytes);
    buffer_add(&xp->out, line->heading.data, line->heading.size);
    for (size_t i = 0; i < line->chunks.count; i++) {
        struct event_chunk chunk = line->chunks.items[i];
        const void *bytes = spill_buffer_get(xp->chunks, chunk.offset, chunk.size_bytes);

        buffer_add(&xp->out, bytes, bytes ? chunk.size_bytes : 0);
        write_out(xp, output);
    }
    buffer_add(&xp->out, line->events.data, line->events.size);
    xp->out.failed |= line->heading.failed || line->events.failed;
}

/* A plane's names are written before its lines, so that a truncated file still has them. */
static void write_plane(struct xplane_out *xp, size_t number, struct gzip_file *output)
{
    const struct xplane_plane *plane = &xp->planes.items[number];
    struct buffer *heading = &xp->text;

    heading->size = 0;
    protobuf_add_number(heading, XP_PLANE_ID,
                        plane->device == HOST_DEVICE ? MAX_DEVICES + 1 : (uint64_t)plane->device);
    protobuf_add_text(heading, XP_PLANE_NAME,
                      plane->device == HOST_DEVICE
                          ? XPLANE_HOST
                          : path_format(XPLANE_GPU "%lld", (long long)plane->device).text);
    add_names(heading, XP_PLANE_EVENT_METADATA, &plane->events);
    add_names(heading, XP_PLANE_STAT_METADATA, &plane->stats);
    uint64_t size = heading->size;

    for (size_t i = 0; i < xp->lines.count; i++) {
        if (xp->lines.items[i].plane == number)
            size += protobuf_sized_bytes(XP_PLANE_LINE, xp->lines.items[i].size_bytes);
    }
    protobuf_add_heading(&xp->out, XP_SPACE_PLANE, size);
    buffer_add(&xp->out, heading->data, heading->size);
    for (size_t i = 0; i < xp->lines.count; i++) {
        if (xp->lines.items[i].plane == number)
            write_line(xp, &xp->lines.items[i], output);
    }
    write_out(xp, output);
}

static void write_file(struct xplane_out *xp)
{
    struct canvas *canvas = xp->writer.canvas;
    struct path name =
        exports_xplane_name(xp->rank, trace_host_of(canvas->trace, xp->rank), xp->part);
    struct path path = path_format("%s/%s", xp->folder, name.text);
    struct gzip_file *output = NULL;

    canvas->rc = gzip_file_open((struct gzip_options){.path = path.text}, &output, canvas->err);
    if (canvas->rc < 0)
        return;
    add_description(xp);
    for (size_t i = 0; i < xp->planes.count; i++)
        write_plane(xp, i, output);
    canvas->rc = gzip_file_close(output, canvas->rc, canvas->err);
}

static void finish_file(struct xplane_out *xp)
{
    if (xp->lines.count && xp->writer.canvas->rc == 0)
        write_file(xp);
    for (size_t i = 0; i < xp->planes.count; i++) {
        string_table_free(&xp->planes.items[i].events);
        string_table_free(&xp->planes.items[i].stats);
    }
    for (size_t i = 0; i < xp->lines.count; i++) {
        buffer_free(&xp->lines.items[i].heading);
        buffer_free(&xp->lines.items[i].events);
        free(xp->lines.items[i].chunks.items);
    }
    for (size_t i = 0; i < xp->lanes.count; i++)
        xp->lanes.items[i].line = 0;
    spill_buffer_destroy(xp->chunks);
    xp->chunks = NULL;
    xp->planes.count = xp->lines.count = 0;
    xp->event_bytes = xp->name_bytes = xp->held_bytes = 0;
    xp->part++;
}

static void put_events_aside(struct xplane_out *xp)
{
    for (size_t i = 0; i < xp->lines.count; i++) {
        struct xplane_line *line = &xp->lines.items[i];
        struct buffer *events = &line->events;

        if (!events->size)
            continue;
        struct event_chunk chunk = {spill_buffer_add(xp->chunks, events->data, events->size),
                                    events->size};

        canvas_check_memory(xp->writer.canvas, !events->failed && ARRAY_PUSH(line->chunks, chunk));
        buffer_free(events);
    }
    xp->held_bytes = 0;
}

static void add_row(struct writer *writer, const struct lane_row *row, const char *name)
{
    struct xplane_out *xp = (struct xplane_out *)writer;

    if (row->rank != xp->rank) {
        finish_file(xp);
        xp->rank = row->rank;
        xp->part = 1;
    }
    if (!row->lane) {
        xp->lanes.count = 0;
        string_table_clear(&xp->lane_names);
    }
    struct xplane_lane lane = {.name = string_table_add_string(&xp->lane_names, name)};

    canvas_check_memory(writer->canvas, !xp->lane_names.text.failed && ARRAY_PUSH(xp->lanes, lane));
}

/* XProf counts every event on a device as busy time, so only GPU work goes on a device's plane. */
static int64_t device_of(const struct event *event)
{
    int64_t device = fields_get(&event->fields, FIELD_DEVICE, 0);
    return event_is_on_gpu(event) ? CLAMP(device, 0, MAX_DEVICES - 1) : HOST_DEVICE;
}

static bool add_line(struct xplane_out *xp, const struct lane_row *row, int64_t device)
{
    struct xplane_lane *lane = &xp->lanes.items[row->lane];
    size_t plane = 0;

    while (plane < xp->planes.count && xp->planes.items[plane].device != device)
        plane++;
    if (!xp->chunks)
        xp->chunks = spill_buffer_create(xp->writer.canvas->budget, CHUNKS_PERCENT);
    if (!xp->chunks ||
        (plane == xp->planes.count &&
         !ARRAY_PUSH(xp->planes, (struct xplane_plane){.device = device})) ||
        !ARRAY_PUSH(xp->lines, (struct xplane_line){.plane = plane}))
        return false;
    struct xplane_line *line = &xp->lines.items[xp->lines.count - 1];

    protobuf_add_number(&line->heading, XP_LINE_ID, (uint64_t)row->tid);
    protobuf_add_text(&line->heading, XP_LINE_NAME, string_table_get(&xp->lane_names, lane->name));
    line->size_bytes = line->heading.size;
    xp->event_bytes += (int64_t)line->heading.size + ENTRY_BYTES;
    lane->line = xp->lines.count;
    return true;
}

/* Appends only the digits and commas, so that "[2, 1, 1]" becomes "2,1,1". */
static void add_digits(struct buffer *out, const char *json)
{
    for (; *json; json++) {
        if (json_scan_is_digit(*json) || *json == ',')
            buffer_add_char(out, *json);
    }
}

/* Builds in xp->text the kernel_details that XProf's kernel statistics parse. Returns false if the
 * event has its own. */
static bool describe_kernel(struct xplane_out *xp, const struct event *event)
{
    static const struct {
        enum field field;
        const char *label;
    } parts[] = {{FIELD_REGISTERS, "regs"},
                 {FIELD_SHARED_MEMORY, "static_shared"},
                 {FIELD_GRID, "grid"},
                 {FIELD_BLOCK, "block"}};

    args_walk_start(&xp->args, xp->writer.canvas->trace, &event->fields);
    for (struct argument argument; args_walk_next(&xp->args, &argument);) {
        if (!strcmp(argument.key, "kernel_details"))
            return false;
        for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
            if (strcmp(argument.key, field_key(parts[i].field)) != 0)
                continue;
            buffer_printf(&xp->text, "%s%s:", xp->text.size ? " " : "", parts[i].label);
            if (argument.type == ARGUMENT_INTEGER)
                buffer_add_int(&xp->text, argument.integer);
            else
                add_digits(&xp->text, argument.text);
        }
    }
    /* XProf does not count an event as a kernel if its details are empty. */
    if (!xp->text.size)
        buffer_add_string(&xp->text, "unknown");
    return true;
}

static void add_stats(struct xplane_out *xp, struct xplane_line *line, const struct event *event)
{
    const struct trace *trace = xp->writer.canvas->trace;
    struct xplane_plane *plane = &xp->planes.items[line->plane];
    struct buffer *out = &line->events;

    xp->text.size = 0;
    if (event->category == CATEGORY_KERNEL && describe_kernel(xp, event))
        add_stat(
            xp, out, XP_EVENT_STAT, plane,
            &(struct argument){"kernel_details", ARGUMENT_TEXT, .text = buffer_string(&xp->text)});
    add_stat(xp, out, XP_EVENT_STAT, plane,
             &(struct argument){event->shape == SHAPE_MARK ? XPLANE_MARK_KEY : XPLANE_SLICE_KEY,
                                ARGUMENT_TEXT,
                                .text = trace_category_name(trace, event->category)});
    args_walk_start(&xp->args, trace, &event->fields);
    for (struct argument argument; args_walk_next(&xp->args, &argument);)
        add_stat(xp, out, XP_EVENT_STAT, plane, &argument);
}

static void add_event(struct xplane_out *xp, struct xplane_line *line, const struct event *event)
{
    const char *name = trace_name(xp->writer.canvas->trace, event->name);
    struct buffer *out = &line->events;
    size_t before = out->size, begun = protobuf_begin(out, XP_LINE_EVENT);

    protobuf_add_number(out, XP_EVENT_METADATA_ID,
                        intern(xp, &xp->planes.items[line->plane].events, name));
    protobuf_add_number(out, XP_EVENT_OFFSET_PS, (uint64_t)event->start_ns * 1000);
    protobuf_add_number(out, XP_EVENT_DURATION_PS,
                        (uint64_t)(event->end_ns - event->start_ns) * 1000);
    add_stats(xp, line, event);
    protobuf_end(out, begun);
    line->size_bytes += out->size - before;
    xp->event_bytes += (int64_t)(out->size - before);
    xp->held_bytes += (int64_t)(out->size - before);
}

static void add_slice(struct writer *writer, const struct lane_row *row, const struct event *event)
{
    struct xplane_out *xp = (struct xplane_out *)writer;
    const struct xplane_lane *lane = &xp->lanes.items[row->lane];

    if (xp->event_bytes + xp->name_bytes >= xp->limit_bytes || xp->name_bytes >= MAX_NAME_BYTES)
        finish_file(xp);
    canvas_check_memory(writer->canvas, lane->line || add_line(xp, row, device_of(event)));
    if (writer->canvas->rc < 0)
        return;
    add_event(xp, &xp->lines.items[lane->line - 1], event);
    if (xp->held_bytes >= CHUNK_BYTES)
        put_events_aside(xp);
}

static void close_xplane(struct writer *writer)
{
    struct xplane_out *xp = (struct xplane_out *)writer;

    finish_file(xp);
    args_walk_free(&xp->args);
    buffer_free(&xp->text);
    buffer_free(&xp->out);
    string_table_free(&xp->lane_names);
    free(xp->lanes.items);
    free(xp->planes.items);
    free(xp->lines.items);
    free(xp);
}

struct writer *xplane_writer_create(struct canvas *canvas, const char *folder, int64_t file_bytes)
{
    struct xplane_out *xp = calloc(1, sizeof(*xp));

    if (!xp)
        return NULL;
    xp->writer = (struct writer){canvas, .row = add_row, .slice = add_slice, .close = close_xplane};
    xp->folder = folder;
    xp->limit_bytes = file_bytes;
    xp->part = 1;
    return &xp->writer;
}
