/* Converts an XSpace to JSON: another tool's as TensorBoard would, and one that we exported to the
 * timeline of its rank. A plane's tables of names may come after its events, so a second stream
 * reads each plane ahead for them. */
#include "merge/codec/xplane_fields.h"

#include "base/map_numbers.h"
#include "merge/codec/json_parser.h"
#include "merge/read/protobuf/to_json.h"
#include "merge/timeline_format.h"

#define COUNTERS_LINE "_counters_"

/* Enough of a file to hold the name of its first plane. */
#define HEAD_BYTES 256

struct xplane_in {
    struct to_json conv;
    struct protobuf_stream ahead;
    bool is_ours;
    int64_t rank, base_ns, latest_line_ns;
    struct buffer host;

    /* Of the plane that is being read. plane_end is 0 between planes. */
    int64_t pid, plane_end;
    struct buffer plane_name, plane_stats;
    struct buffer metadata;   /* the values of its event and stat maps, each as a protobuf field */
    struct map events, stats; /* offsets in `metadata`, by id */

    /* Likewise for the line that is being read. */
    int64_t tid, line_end, line_ns;
    struct buffer line_name;
};

static struct protobuf wire_of(const struct buffer *buffer)
{
    const uint8_t *start = (const uint8_t *)(buffer->size ? buffer->data : "");
    return (struct protobuf){start, start + buffer->size};
}

static void keep_text(struct xplane_in *xp, struct buffer *kept, struct protobuf text)
{
    kept->size = 0;
    buffer_add(kept, text.at, protobuf_size(text));
    xp->conv.text.failed |= kept->failed;
}

/* Returns nothing if the bytes do not begin like an XSpace. */
static struct protobuf first_plane_name(const char *head, size_t size_bytes)
{
    struct protobuf plane = to_json_first_field(head, size_bytes);
    struct protobuf_field field;
    bool has_field = protobuf_next(&plane, &field);

    if (has_field && field.id == XP_PLANE_ID && field.type == PROTOBUF_VARINT)
        has_field = protobuf_next(&plane, &field);
    return has_field && field.id == XP_PLANE_NAME ? field.bytes : (struct protobuf){0};
}

bool xplane_is_foreign(const char *head, size_t size_bytes)
{
    static const char *const starts[] = {"/host:", "/device:", "/custom:", "Host ",
                                         XPLANE_ENVIRONMENT};
    struct protobuf name = first_plane_name(head, size_bytes);

    for (size_t i = 0; i < ARRAY_LEN(starts); i++) {
        if (protobuf_size(name) >= strlen(starts[i]) &&
            !memcmp(name.at, starts[i], strlen(starts[i])))
            return true;
    }
    return false;
}

bool xplane_is_ours(const char *head, size_t size_bytes)
{
    return protobuf_text_is(first_plane_name(head, size_bytes), XPLANE_OURS);
}

/* Stores one entry of a plane's event or stat map. Stats of raw bytes, and huge ones, are dropped:
 * they can hold a whole compiled program. */
static void keep_metadata(struct xplane_in *xp, struct map *map, struct protobuf entry)
{
    bool is_added = map_set(map, protobuf_find(entry, XP_MAP_KEY).number, xp->metadata.size);
    struct protobuf value = protobuf_find(entry, XP_MAP_VALUE).bytes;
    size_t begun = protobuf_begin(&xp->metadata, XP_MAP_VALUE);

    for (struct protobuf_field field; protobuf_next(&value, &field);) {
        if (field.id == XP_METADATA_NAME || field.id == XP_METADATA_DISPLAY_NAME ||
            (field.id == XP_METADATA_STAT && protobuf_size(field.bytes) < JSON_MAX_STRING_BYTES &&
             !protobuf_find(field.bytes, XP_STAT_BYTES).id))
            protobuf_add_bytes(&xp->metadata, (int)field.id, field.bytes.at,
                               protobuf_size(field.bytes));
    }
    protobuf_end(&xp->metadata, begun);
    xp->conv.text.failed |= !is_added || xp->metadata.failed;
}

/* Returns false, with *metadata empty, if the plane has none with this id. */
static bool find_metadata(const struct xplane_in *xp, const struct map *map, uint64_t id,
                          struct protobuf *metadata)
{
    const struct map_slot *slot = xp->metadata.failed ? NULL : map_find(map, id);
    struct protobuf rest = wire_of(&xp->metadata);

    rest.at = slot ? rest.at + slot->number : rest.end;
    *metadata = protobuf_find(rest, XP_MAP_VALUE).bytes;
    return slot;
}

static struct protobuf stat_name(const struct xplane_in *xp, uint64_t id)
{
    struct protobuf metadata;

    find_metadata(xp, &xp->stats, id, &metadata);
    return protobuf_find(metadata, XP_METADATA_NAME).bytes;
}

static struct protobuf key_of(const struct xplane_in *xp, struct protobuf stat)
{
    return stat_name(xp, protobuf_find(stat, XP_STAT_METADATA_ID).number);
}

/* Reads the plane's name, stats and maps with the second stream. It ignores damage, which the main
 * stream will meet and report. */
static void read_plane_tables(struct xplane_in *xp, int64_t start)
{
    struct protobuf_stream *ahead = &xp->ahead;

    xp->plane_name.size = xp->plane_stats.size = xp->metadata.size = 0;
    map_clear(&xp->events);
    map_clear(&xp->stats);
    protobuf_stream_skip_to(ahead, start);
    for (struct protobuf_field field; protobuf_stream_next(ahead, xp->plane_end, &field);) {
        if (field.id == XP_PLANE_LINE)
            protobuf_stream_skip_to(ahead, protobuf_stream_end_of(ahead, &field));
        else if (!protobuf_stream_take(ahead, &field))
            continue;
        else if (field.id == XP_PLANE_NAME)
            keep_text(xp, &xp->plane_name, field.bytes);
        else if (field.id == XP_PLANE_STAT)
            protobuf_add_bytes(&xp->plane_stats, XP_PLANE_STAT, field.bytes.at,
                               protobuf_size(field.bytes));
        else if (field.id == XP_PLANE_EVENT_METADATA || field.id == XP_PLANE_STAT_METADATA)
            keep_metadata(xp, field.id == XP_PLANE_EVENT_METADATA ? &xp->events : &xp->stats,
                          field.bytes);
    }
    xp->conv.text.failed |= xp->plane_stats.failed || ahead->window.failed;
}

/* Returns a stat's value, or all zeroes if it has none that JSON can show. */
static struct protobuf_field value_of(struct protobuf stat)
{
    for (struct protobuf_field field; protobuf_next(&stat, &field);) {
        if ((field.id >= XP_STAT_REAL && field.id <= XP_STAT_TEXT) || field.id == XP_STAT_REFERENCE)
            return field;
    }
    return (struct protobuf_field){0};
}

static void add_value(struct xplane_in *xp, const struct protobuf_field *value)
{
    struct buffer *out = &xp->conv.text;

    if (value->id == XP_STAT_REAL)
        to_json_add_real(out, protobuf_real(value));
    else if (value->id == XP_STAT_UNSIGNED && !xp->is_ours)
        buffer_printf(out, "%llu", (unsigned long long)value->number);
    else if (value->id == XP_STAT_REFERENCE)
        to_json_add_string(out, stat_name(xp, value->number));
    else if (value->id != XP_STAT_TEXT)
        buffer_add_int(out, (int64_t)value->number);
    else if (xp->is_ours)
        buffer_add(out, value->bytes.at, protobuf_size(value->bytes));
    else
        to_json_add_string(out, value->bytes);
}

/* Appends the stats in field `id` as JSON members, each followed by a comma. The size limit only
 * bounds memory, since the parser refuses an event long before that. */
static void add_stats(struct xplane_in *xp, struct protobuf message, uint32_t id)
{
    struct buffer *out = &xp->conv.text;

    for (struct protobuf_field stat;
         out->size < (size_t)2 * JSON_MAX_VALUE_BYTES && protobuf_next(&message, &stat);) {
        struct protobuf_field value = value_of(stat.bytes);
        struct protobuf key = key_of(xp, stat.bytes);

        if (stat.id != id || !value.id || (!protobuf_size(key) && !xp->is_ours))
            continue;
        to_json_add_string(out, key);
        buffer_add_char(out, ':');
        add_value(xp, &value);
        buffer_add_char(out, ',');
    }
}

static void enter_plane(struct xplane_in *xp, int64_t end)
{
    xp->plane_end = end;
    read_plane_tables(xp, xp->conv.stream.offset);
    struct protobuf stats = wire_of(&xp->plane_stats);

    if (xp->is_ours && !xp->conv.has_entries &&
        protobuf_text_is(wire_of(&xp->plane_name), XPLANE_OURS))
        add_stats(xp, stats, XP_PLANE_STAT);
    for (struct protobuf_field stat; protobuf_next(&stats, &stat);) {
        if (protobuf_text_is(key_of(xp, stat.bytes), TIMELINE_RANK_KEY))
            xp->rank = (int64_t)(value_of(stat.bytes).number & INT32_MAX);
        else if (protobuf_text_is(key_of(xp, stat.bytes), XPLANE_START_TIME))
            xp->base_ns = (int64_t)value_of(stat.bytes).number;
    }
    xp->pid = xp->is_ours ? TIMELINE_FIRST_PID + xp->rank : xp->pid + 1;
    if (!xp->is_ours)
        to_json_add_naming(&xp->conv, xp->pid, NULL, wire_of(&xp->plane_name));
}

/* For an event of ours: finds the stat with its category, and moves `event` past that. Returns the
 * Chrome phase, or 0 if there is no such stat. */
static char find_category(const struct xplane_in *xp, struct protobuf *event,
                          struct protobuf *category)
{
    for (struct protobuf_field stat; protobuf_next(event, &stat);) {
        struct protobuf key = key_of(xp, stat.bytes);

        if (stat.id == XP_EVENT_STAT &&
            (protobuf_text_is(key, XPLANE_SLICE_KEY) || protobuf_text_is(key, XPLANE_MARK_KEY))) {
            *category = stat_name(xp, value_of(stat.bytes).number);
            return protobuf_text_is(key, XPLANE_SLICE_KEY) ? 'X' : 'i';
        }
    }
    return 0;
}

/* Rounds the start and the end to nanoseconds, and not the duration, so that events still nest. */
static void add_times(struct xplane_in *xp, struct protobuf event, char phase)
{
    uint64_t offset_ps = protobuf_find(event, XP_EVENT_OFFSET_PS).number;
    uint64_t end_ps = offset_ps + protobuf_find(event, XP_EVENT_DURATION_PS).number;
    int64_t offset_ns = (int64_t)offset_ps / 1000;

    to_json_add_time(&xp->conv.text, "ts", (int64_t)((uint64_t)xp->line_ns + (uint64_t)offset_ns));
    if (phase == 'X')
        to_json_add_time(&xp->conv.text, "dur", (int64_t)end_ps / 1000 - offset_ns);
}

/* If the file is truncated and the event's name was lost, its id stands in. */
static void add_name_and_args(struct xplane_in *xp, uint64_t id, struct protobuf stats)
{
    struct buffer *out = &xp->conv.text;
    struct protobuf metadata;
    bool is_known = find_metadata(xp, &xp->events, id, &metadata);
    struct protobuf name = protobuf_find(metadata, XP_METADATA_NAME).bytes;
    struct protobuf shown = protobuf_find(metadata, XP_METADATA_DISPLAY_NAME).bytes;

    buffer_add_string(out, ",\"name\":");
    if (is_known)
        to_json_add_string(out, protobuf_size(shown) ? shown : name);
    else
        buffer_printf(out, "\"event %llu\"", (unsigned long long)id);
    buffer_add_string(out, ",\"args\":{");
    if (protobuf_size(shown)) {
        buffer_add_string(out, "\"long_name\":");
        to_json_add_string(out, name);
        buffer_add_char(out, ',');
    }
    add_stats(xp, metadata, XP_METADATA_STAT);
    add_stats(xp, stats, XP_EVENT_STAT);
    out->size -= out->size && out->data[out->size - 1] == ',';
    buffer_add_string(out, "}}");
}

/* Returns false if the event is malformed. An aggregate of several occurrences has no time, and is
 * skipped. */
static bool add_event(struct xplane_in *xp, struct protobuf event)
{
    struct protobuf stats = event, category = {0};
    char phase = protobuf_text_is(wire_of(&xp->line_name), COUNTERS_LINE) ? 'C' : 'X';

    if (!protobuf_is_whole(event) ||
        (xp->is_ours && !(phase = find_category(xp, &stats, &category))))
        return false;
    if (protobuf_find(event, XP_EVENT_OCCURRENCES).id)
        return true;
    struct buffer *out = to_json_start_entry(&xp->conv);

    buffer_printf(out, "{\"ph\":\"%c\",\"pid\":%lld,\"tid\":%lld", phase, (long long)xp->pid,
                  (long long)xp->tid);
    if (xp->is_ours) {
        buffer_add_string(out, ",\"cat\":");
        to_json_add_string(out, category);
    }
    add_times(xp, event, phase);
    add_name_and_args(xp, protobuf_find(event, XP_EVENT_METADATA_ID).number, stats);
    return true;
}

/* Skips the rest of a line or plane. If anything is left, that counts as damage. */
static void leave(struct xplane_in *xp, int64_t *end)
{
    struct protobuf_stream *stream = &xp->conv.stream;

    if (stream->offset < *end)
        to_json_skip(&xp->conv, stream->offset);
    protobuf_stream_skip_to(stream, *end);
    *end = 0;
}

static void step_in_line(struct xplane_in *xp)
{
    struct protobuf_stream *stream = &xp->conv.stream;
    int64_t offset = stream->offset;
    struct protobuf_field field;

    if (!protobuf_stream_next(stream, xp->line_end, &field)) {
        to_json_add_naming(&xp->conv, xp->pid, &xp->tid, wire_of(&xp->line_name));
        leave(xp, &xp->line_end);
    } else if (!protobuf_stream_take(stream, &field) ||
               (field.id == XP_LINE_EVENT &&
                (field.type != PROTOBUF_SIZED || !add_event(xp, field.bytes)))) {
        to_json_skip(&xp->conv, offset);
    } else if (field.id == XP_LINE_ID) {
        xp->tid = (int64_t)field.number;
    } else if (field.id == XP_LINE_TIMESTAMP_NS) {
        xp->line_ns = (int64_t)field.number;
        xp->latest_line_ns = MAX(xp->latest_line_ns, xp->line_ns);
    } else if (field.id == XP_LINE_NAME || field.id == XP_LINE_DISPLAY_NAME) {
        keep_text(xp, &xp->line_name, field.bytes);
    }
}

static void step_in_plane(struct xplane_in *xp)
{
    struct protobuf_stream *stream = &xp->conv.stream;
    struct protobuf_field field;

    if (!protobuf_stream_next(stream, xp->plane_end, &field)) {
        leave(xp, &xp->plane_end);
    } else if (field.id == XP_PLANE_LINE) {
        xp->line_end = protobuf_stream_end_of(stream, &field);
        xp->tid = xp->line_ns = 0;
        xp->line_name.size = 0;
    } else {
        protobuf_stream_skip_to(stream, protobuf_stream_end_of(stream, &field));
    }
}

/* Ends the JSON. A line's times usually count from the profile's start, which then becomes the
 * base; but they may be Unix times already. */
static void finish(struct xplane_in *xp)
{
    struct buffer *out = &xp->conv.text;

    to_json_end_file(&xp->conv);
    to_json_end_entries(&xp->conv);
    if (!xp->is_ours && xp->latest_line_ns < xp->base_ns / 2)
        buffer_printf(out, ",\"baseTimeNanoseconds\":%lld", (long long)xp->base_ns);
    if (!xp->is_ours && xp->host.size) {
        buffer_add_string(out, ",\"host_name\":");
        to_json_add_string(out, wire_of(&xp->host));
    }
    buffer_add_char(out, '}');
}

static bool produce(struct to_json *conv)
{
    struct xplane_in *xp = (struct xplane_in *)conv;
    struct protobuf_field field;

    if (xp->line_end) {
        step_in_line(xp);
    } else if (xp->plane_end) {
        step_in_plane(xp);
    } else if (!protobuf_stream_next(&conv->stream, INT64_MAX, &field)) {
        finish(xp);
        return false;
    } else if (field.id == XP_SPACE_PLANE) {
        enter_plane(xp, protobuf_stream_end_of(&conv->stream, &field));
    } else if (protobuf_stream_take(&conv->stream, &field) && field.id == XP_SPACE_HOSTNAME) {
        keep_text(xp, &xp->host, field.bytes);
    }
    return true;
}

static void release(struct to_json *conv)
{
    struct xplane_in *xp = (struct xplane_in *)conv;

    protobuf_stream_close(&xp->ahead);
    buffer_free(&xp->host);
    buffer_free(&xp->plane_name);
    buffer_free(&xp->plane_stats);
    buffer_free(&xp->metadata);
    buffer_free(&xp->line_name);
    map_free(&xp->events);
    map_free(&xp->stats);
}

int xplane_to_json_open(const char *path, struct to_json **out, struct error *err)
{
    int rc = to_json_open(path, sizeof(struct xplane_in), produce, release, out, err);
    struct xplane_in *xp = (struct xplane_in *)*out;

    if (rc < 0)
        return rc;
    struct protobuf head = protobuf_stream_peek(&xp->conv.stream, HEAD_BYTES);

    xp->is_ours = xplane_is_ours((const char *)head.at, protobuf_size(head));
    return protobuf_stream_open(&xp->ahead, path, err);
}
