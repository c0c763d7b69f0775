/* Converts one of our own timelines in Perfetto's format to the JSON of the same timeline. Each
 * compressed block depends on strings that earlier ones interned, so reading stops at the first
 * damage. */
#include "merge/codec/pftrace_fields.h"

#include <stdlib.h>
#include <zlib.h>

#include "base/map_numbers.h"
#include "merge/codec/json_parser.h"
#include "merge/read/protobuf/to_json.h"

#define INFLATE_STEP_BYTES (256 << 10)
#define MAX_HELD_BYTES (1 << 20)

struct pending_slice {
    int64_t start_ns;
    struct buffer entry; /* its JSON so far, which ends after its last argument */
    struct buffer held;  /* entries that must come after it, each preceded by a comma */
};

struct pftrace_track {
    struct buffer members; /* the JSON members that all its entries share, such as pid and tid */
    struct buffer series;  /* for a counter: the name of its series, as a JSON string */
    int64_t last_ns;
    ARRAY(struct pending_slice) stack;
};

struct pftrace_in {
    struct to_json conv;
    struct buffer block, entry;
    size_t block_at;
    struct map rows; /* by uuid */

    /* The interned strings as NUL-terminated JSON, and their offsets by text_key(). */
    struct buffer texts;
    struct map text_offsets;
};

static bool enter_field(struct protobuf *wire, uint32_t id)
{
    struct protobuf_field field;
    return protobuf_next_heading(wire, &field) && field.id == id && field.type == PROTOBUF_SIZED;
}

bool pftrace_is_ours(const char *head, size_t size_bytes)
{
    struct protobuf packet = to_json_first_field(head, size_bytes);

    return enter_field(&packet, PF_PACKET_CHROME_EVENTS) &&
           enter_field(&packet, PF_BUNDLE_METADATA) &&
           protobuf_text_is(protobuf_find(packet, PF_METADATA_NAME).bytes, PFTRACE_HEADER_KEY);
}

static void take_header(struct pftrace_in *pf, struct protobuf bundle)
{
    struct buffer *out = &pf->conv.text;

    for (struct protobuf_field entry; !pf->conv.has_entries && protobuf_next(&bundle, &entry);) {
        struct protobuf json = protobuf_find(entry.bytes, PF_METADATA_TEXT).bytes;

        to_json_add_string(out, protobuf_find(entry.bytes, PF_METADATA_NAME).bytes);
        buffer_add_char(out, ':');
        if (protobuf_size(json))
            buffer_add(out, json.at, protobuf_size(json));
        else
            buffer_add_int(out, (int64_t)protobuf_find(entry.bytes, PF_METADATA_INTEGER).number);
        buffer_add_char(out, ',');
    }
}

static uint64_t text_key(uint32_t table, uint64_t id)
{
    return id << 8 | (table & 0xff);
}

static void take_interned(struct pftrace_in *pf, struct protobuf tables)
{
    for (struct protobuf_field entry; protobuf_next(&tables, &entry);) {
        uint64_t id = protobuf_find(entry.bytes, PF_ENTRY_ID).number;
        struct protobuf text = protobuf_find(entry.bytes, PF_ENTRY_TEXT).bytes;

        pf->conv.text.failed |= !map_set(&pf->text_offsets, text_key(entry.id, id), pf->texts.size);
        if (entry.id == PF_INTERNED_VALUE && id % 2)
            buffer_add(&pf->texts, text.at, protobuf_size(text));
        else
            to_json_add_string(&pf->texts, text);
        buffer_add_char(&pf->texts, '\0');
        pf->conv.text.failed |= pf->texts.failed;
    }
}

static void add_interned(const struct pftrace_in *pf, struct buffer *out, uint32_t table,
                         uint64_t id)
{
    const struct map_slot *slot = map_find(&pf->text_offsets, text_key(table, id));

    buffer_add_string(out, slot && !pf->texts.failed ? pf->texts.data + slot->number : "\"\"");
}

static void describe_counter(struct pftrace_track *row, struct protobuf track,
                             struct protobuf counter)
{
    struct protobuf name = protobuf_find(track, PF_TRACK_NAME).bytes;
    struct protobuf series = protobuf_find(counter, PF_COUNTER_UNIT_NAME).bytes;
    struct protobuf_field category = protobuf_find(counter, PF_COUNTER_CATEGORY);
    size_t suffix_bytes = strlen(PFTRACE_SERIES_SEPARATOR) + protobuf_size(series);

    if (protobuf_size(name) >= suffix_bytes)
        name.end -= suffix_bytes;
    buffer_printf(&row->members, ",\"pid\":%lld,\"tid\":0,\"name\":",
                  (long long)protobuf_find(track, PF_TRACK_PARENT).number);
    to_json_add_string(&row->members, name);
    if (category.id) {
        buffer_add_string(&row->members, ",\"cat\":");
        to_json_add_string(&row->members, category.bytes);
    }
    to_json_add_string(&row->series, series);
}

static void take_track(struct pftrace_in *pf, struct protobuf track)
{
    struct protobuf_field thread = protobuf_find(track, PF_TRACK_THREAD);
    int64_t pid = (int64_t)protobuf_find(thread.bytes, PF_THREAD_PID).number;
    int64_t tid = (int64_t)protobuf_find(thread.bytes, PF_THREAD_TID).number;
    struct pftrace_track *row =
        map_find_or_add(&pf->rows, protobuf_find(track, PF_TRACK_UUID).number, sizeof(*row));

    if (row && !row->members.size && thread.id) {
        to_json_add_naming(&pf->conv, pid, &tid, protobuf_find(thread.bytes, PF_THREAD_NAME).bytes);
        buffer_printf(&row->members, ",\"pid\":%lld,\"tid\":%lld", (long long)pid, (long long)tid);
    } else if (row && !row->members.size) {
        describe_counter(row, track, protobuf_find(track, PF_TRACK_COUNTER).bytes);
    }
    pf->conv.text.failed |= !row || row->members.failed || row->series.failed;
}

static void add_annotation(const struct pftrace_in *pf, struct buffer *out,
                           struct protobuf annotation)
{
    struct protobuf_field key = {0}, value = {0};

    if (protobuf_next(&annotation, &key))
        protobuf_next(&annotation, &value);
    add_interned(pf, out, PF_INTERNED_KEY, key.number);
    buffer_add_char(out, ':');
    if (value.id == PF_ANNOTATION_FLAG)
        buffer_add_string(out, value.number ? "true" : "false");
    else if (value.id == PF_ANNOTATION_REAL)
        to_json_add_real(out, protobuf_real(&value));
    else if (value.id == PF_ANNOTATION_TEXT_ID)
        add_interned(pf, out, PF_INTERNED_VALUE, value.number);
    else
        buffer_add_int(out, (int64_t)value.number);
}

/* Starts `entry` afresh, and leaves its "args" object open. The size limit only bounds memory,
 * since the parser refuses an event long before that. */
static void start_entry(const struct pftrace_in *pf, struct buffer *entry, char phase,
                        const struct pftrace_track *row, struct protobuf event)
{
    const char *before = "";

    entry->size = 0;
    buffer_add_string(entry, "{\"ph\":\"");
    buffer_add_char(entry, phase);
    buffer_add_char(entry, '"');
    buffer_add(entry, row->members.data, row->members.size);
    to_json_add_time(entry, "ts", row->last_ns);
    if (phase != 'C') {
        buffer_add_string(entry, ",\"cat\":");
        add_interned(pf, entry, PF_INTERNED_CATEGORY,
                     protobuf_find(event, PF_EVENT_CATEGORY_ID).number);
        buffer_add_string(entry, ",\"name\":");
        add_interned(pf, entry, PF_INTERNED_NAME, protobuf_find(event, PF_EVENT_NAME_ID).number);
    }
    buffer_add_string(entry, ",\"args\":{");
    for (struct protobuf_field field;
         entry->size < (size_t)2 * JSON_MAX_VALUE_BYTES && protobuf_next(&event, &field);) {
        if (field.id != PF_EVENT_ANNOTATION)
            continue;
        buffer_add_string(entry, before);
        add_annotation(pf, entry, field.bytes);
        before = ",";
    }
}

static struct pending_slice *innermost(const struct pftrace_track *row)
{
    return row->stack.count ? &row->stack.items[row->stack.count - 1] : NULL;
}

/* Emits an entry at once, or holds it back until the slice `behind` has ended if that is not
 * NULL. */
static void deliver(struct pftrace_in *pf, const struct buffer *entry, struct pending_slice *behind)
{
    if (behind && behind->held.size < MAX_HELD_BYTES) {
        buffer_add_char(&behind->held, ',');
        buffer_add(&behind->held, entry->data, entry->size);
    } else {
        buffer_add(to_json_start_entry(&pf->conv), entry->data, entry->size);
    }
    pf->conv.text.failed |= entry->failed;
}

/* Ends the innermost slice. If its parent starts at the same time, it is emitted after the parent,
 * because of two slices with equal times the first in the JSON is the outer one. */
static void end_slice(struct pftrace_in *pf, struct pftrace_track *row, bool is_finished)
{
    struct pending_slice slice = row->stack.items[--row->stack.count], *outer = innermost(row);
    struct buffer *entry = &slice.entry;

    if (!is_finished && entry->size)
        buffer_printf(entry, "%s\"unfinished\":true",
                      entry->data[entry->size - 1] == '{' ? "" : ",");
    buffer_add_char(entry, '}');
    to_json_add_time(entry, "dur", (int64_t)((uint64_t)row->last_ns - (uint64_t)slice.start_ns));
    buffer_add_char(entry, '}');
    buffer_add(entry, slice.held.data, slice.held.size);
    entry->failed |= slice.held.failed;
    deliver(pf, entry, outer && outer->start_ns == slice.start_ns ? outer : NULL);
    buffer_free(entry);
    buffer_free(&slice.held);
}

static void add_point(struct pftrace_in *pf, struct pftrace_track *row, struct protobuf event,
                      uint64_t type)
{
    struct protobuf legacy = protobuf_find(event, PF_EVENT_LEGACY).bytes;
    struct buffer *entry = &pf->entry;

    if (type == PF_TYPE_INSTANT) {
        start_entry(pf, entry, 'i', row, event);
        buffer_add_string(entry, "}}");
    } else if (type == PF_TYPE_COUNTER) {
        struct protobuf_field value = protobuf_find(event, PF_EVENT_COUNTER_REAL);

        start_entry(pf, entry, 'C', row, event);
        buffer_add(entry, row->series.data, row->series.size);
        buffer_add_char(entry, ':');
        to_json_add_real(entry, protobuf_real(&value));
        buffer_add_string(entry, "}}");
    } else {
        start_entry(pf, entry, protobuf_find(legacy, PF_LEGACY_PHASE).number == 's' ? 's' : 'f',
                    row, event);
        buffer_printf(entry, "},\"id\":%lld}",
                      (long long)protobuf_find(legacy, PF_LEGACY_ID).number);
    }
    /* An end of an arrow must come after the slice that it lies in. */
    deliver(pf, entry, type ? NULL : innermost(row));
}

static void take_event(struct pftrace_in *pf, struct protobuf event, int64_t time_ns)
{
    struct pftrace_track *row = map_pointer(&pf->rows, protobuf_find(event, PF_EVENT_TRACK).number);
    uint64_t type = protobuf_find(event, PF_EVENT_TYPE).number;

    if (!row || (type == PF_TYPE_END && !row->stack.count)) {
        to_json_skip(&pf->conv, pf->conv.stream.offset);
        return;
    }
    row->last_ns = time_ns;
    if (type == PF_TYPE_END)
        end_slice(pf, row, true);
    else if (type != PF_TYPE_BEGIN)
        add_point(pf, row, event, type);
    else if (ARRAY_PUSH(row->stack, (struct pending_slice){.start_ns = time_ns}))
        start_entry(pf, &innermost(row)->entry, 'X', row, event);
    else
        pf->conv.text.failed = true;
}

static void take_packet(struct pftrace_in *pf, struct protobuf packet)
{
    int64_t time_ns = 0;

    for (struct protobuf_field field; protobuf_next(&packet, &field);) {
        if (field.id == PF_PACKET_TIMESTAMP) {
            time_ns = (int64_t)field.number;
        } else if (field.id == PF_PACKET_FLAGS && (field.number & PF_FLAG_STATE_CLEARED)) {
            map_clear(&pf->text_offsets);
            pf->texts.size = 0;
        } else if (field.id == PF_PACKET_INTERNED) {
            take_interned(pf, field.bytes);
        } else if (field.id == PF_PACKET_EVENT) {
            take_event(pf, field.bytes, time_ns);
        } else if (field.id == PF_PACKET_TRACK) {
            take_track(pf, field.bytes);
        }
    }
}

static bool inflate_block(struct pftrace_in *pf, struct protobuf packed)
{
    z_stream stream = {.next_in = (Bytef *)packed.at, .avail_in = (uInt)protobuf_size(packed)};
    int rc = inflateInit(&stream);

    while (rc == Z_OK && pf->block.size < PROTOBUF_STREAM_MAX_FIELD_BYTES &&
           buffer_reserve(&pf->block, INFLATE_STEP_BYTES)) {
        stream.next_out = (Bytef *)pf->block.data + pf->block.size;
        stream.avail_out = INFLATE_STEP_BYTES;
        rc = inflate(&stream, Z_NO_FLUSH);
        pf->block.size += INFLATE_STEP_BYTES - stream.avail_out;
    }
    inflateEnd(&stream);
    pf->conv.text.failed |= pf->block.failed;
    return rc == Z_STREAM_END;
}

/* Reads and decompresses the next block. Returns false at the end of what can be read. */
static bool read_block(struct pftrace_in *pf)
{
    struct to_json *conv = &pf->conv;
    struct protobuf_stream *stream = &conv->stream;
    int64_t offset = stream->offset;
    struct protobuf_field packet;

    pf->block.size = pf->block_at = 0;
    if (protobuf_stream_next(stream, INT64_MAX, &packet) && protobuf_stream_take(stream, &packet)) {
        struct protobuf_field header = protobuf_find(packet.bytes, PF_PACKET_CHROME_EVENTS);

        take_header(pf, header.bytes);
        if (header.id || inflate_block(pf, protobuf_find(packet.bytes, PF_PACKET_COMPRESSED).bytes))
            return true;
    } else if (stream->ran_out || !protobuf_size(protobuf_stream_peek(stream, 1))) {
        to_json_end_file(conv);
        return false;
    }
    conv->fault = DECOMPRESSOR_DAMAGED;
    conv->fault_offset = offset;
    return false;
}

static void finish(struct pftrace_in *pf)
{
    MAP_EACH (slot, &pf->rows) {
        for (struct pftrace_track *row = slot->pointer; row && row->stack.count;)
            end_slice(pf, row, false);
    }
    to_json_end_entries(&pf->conv);
    buffer_add_char(&pf->conv.text, '}');
}

static bool produce(struct to_json *conv)
{
    struct pftrace_in *pf = (struct pftrace_in *)conv;
    const uint8_t *block = (const uint8_t *)buffer_string(&pf->block);
    struct protobuf rest = {block + pf->block_at, block + pf->block.size};
    struct protobuf_field packet;

    if (protobuf_next(&rest, &packet)) {
        pf->block_at = (size_t)(rest.at - block);
        take_packet(pf, packet.bytes);
    } else if (!read_block(pf)) {
        finish(pf);
        return false;
    }
    return true;
}

static void release(struct to_json *conv)
{
    struct pftrace_in *pf = (struct pftrace_in *)conv;

    MAP_EACH (slot, &pf->rows) {
        struct pftrace_track *row = slot->pointer;

        if (!row)
            continue;
        for (size_t i = 0; i < row->stack.count; i++) {
            buffer_free(&row->stack.items[i].entry);
            buffer_free(&row->stack.items[i].held);
        }
        free(row->stack.items);
        buffer_free(&row->members);
        buffer_free(&row->series);
        free(row);
    }
    map_free(&pf->rows);
    map_free(&pf->text_offsets);
    buffer_free(&pf->texts);
    buffer_free(&pf->block);
    buffer_free(&pf->entry);
}

int pftrace_to_json_open(const char *path, struct to_json **out, struct error *err)
{
    return to_json_open(path, sizeof(struct pftrace_in), produce, release, out, err);
}
