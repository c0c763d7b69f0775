#include "merge/write/json_chunk.h"

#include "base/text.h"
#include "merge/codec/put.h"
#include "merge/write/args.h"

/* For estimating a chunk's length as text. */
#define USUAL_ENTRY_BYTES 100
#define USUAL_FIELD_BYTES 16

/* The most that an entry takes, apart from its category, name and arguments. */
#define MAX_FRAME_BYTES 192

#define OPENING(phase) ",\n{\"ph\":\"" phase "\",\"cat\":"

#define CACHED_LABELS 512

enum entry_kind {
    ENTRY_TEXT,
    ENTRY_SLICE,
    ENTRY_RENAMED_SLICE,
    ENTRY_ARROW,
};

/* It is followed by a packed event or a struct arrow_end, and then by its text, padded to a
 * multiple of 8 bytes. */
struct chunk_entry {
    uint32_t kind, text_bytes;
    uint32_t pid, tid;
};

/* An entry has one hint for each field, and one each for its start, its pid and tid, and its
 * duration. */
#define MAX_HINTS (FIELD_COUNT + 3)

/* Where in the chunk's text the last entry with this phase, category and name began. */
struct cached_labels {
    const char *phase, *category, *name;
    uint32_t offset, size_bytes;
};

struct formatting {
    const struct trace *trace;
    struct hinted_text *out;
    struct cached_labels labels[CACHED_LABELS];
    uint32_t last_entry, last_ids, last_duration;
    struct args_marks marks;

    /* The text `,"pid":P,"tid":T,"ts":` for the last row, which the next entry nearly always
     * shares. */
    char ids[64];
    size_t ids_bytes;
    uint32_t ids_tid;
};

static size_t padded(size_t size_bytes)
{
    return (size_bytes + 7) & ~(size_t)7;
}

/* Reserves room for an entry. Returns where its body goes, or NULL when out of memory. */
static void *begin_entry(struct json_chunk *chunk, enum entry_kind kind, const struct lane_row *row,
                         size_t text_bytes)
{
    if (!buffer_reserve(&chunk->entries, sizeof(struct chunk_entry) +
                                             EVENT_MAX_WORDS * sizeof(int64_t) +
                                             padded(text_bytes)))
        return NULL;
    struct chunk_entry *entry = (struct chunk_entry *)(chunk->entries.data + chunk->entries.size);

    *entry = (struct chunk_entry){kind, (uint32_t)text_bytes, (uint32_t)row_pid(row),
                                  (uint32_t)row->tid};
    chunk->text_bytes += text_bytes;
    return entry + 1;
}

static void end_entry(struct json_chunk *chunk, void *body_end, const void *text, size_t text_bytes)
{
    if (text_bytes)
        memcpy(body_end, text, text_bytes);
    chunk->entries.size = (size_t)((char *)body_end - chunk->entries.data) + padded(text_bytes);
}

void json_chunk_add_text(struct json_chunk *chunk, const void *text, size_t size_bytes)
{
    void *body = begin_entry(chunk, ENTRY_TEXT, &(struct lane_row){0}, size_bytes);

    if (body)
        end_entry(chunk, body, text, size_bytes);
}

void json_chunk_add_slice(struct json_chunk *chunk, const struct trace *trace,
                          const struct lane_row *row, const struct event *event,
                          bool renames_stream)
{
    size_t kept_bytes;
    const char *kept = args_find_kept(trace, &event->fields, &kept_bytes);
    int64_t *body =
        begin_entry(chunk, renames_stream ? ENTRY_RENAMED_SLICE : ENTRY_SLICE, row, kept_bytes);

    if (!body)
        return;
    int64_t *end = event_pack(event, body);

    end_entry(chunk, end, kept, kept_bytes);
    chunk->text_bytes +=
        (size_t)(end - body) * USUAL_FIELD_BYTES + string_table_size(&trace->names, event->name);
}

void json_chunk_add_arrow(struct json_chunk *chunk, const struct lane_row *row,
                          const struct arrow_end *end)
{
    struct arrow_end *body = begin_entry(chunk, ENTRY_ARROW, row, 0);

    if (!body)
        return;
    *body = *end;
    end_entry(chunk, body + 1, NULL, 0);
    chunk->text_bytes += USUAL_ENTRY_BYTES;
}

/* Appends an entry's phase, category and name. Those repeat, and copying earlier text is much
 * cheaper than escaping it again. `key` picks the cache slot, which affects the hints and so the
 * compressed bytes; it must not depend on any address. */
static void add_labels(struct formatting *formatting, uint64_t key, const char *phase,
                       const char *category, const char *name)
{
    uint64_t hash = key * UINT64_C(0x9e3779b97f4a7c15);
    struct cached_labels *labels = &formatting->labels[(hash >> 32) % CACHED_LABELS];
    struct buffer *out = &formatting->out->text;
    uint32_t offset = (uint32_t)out->size;

    if (labels->name != name || labels->category != category || labels->phase != phase) {
        buffer_add_string(out, phase);
        text_add_json(out, category);
        buffer_add_string(out, ",\"name\":");
        text_add_json(out, name);
        *labels = (struct cached_labels){phase, category, name, formatting->last_entry,
                                         (uint32_t)out->size - offset};
    } else if (buffer_reserve(out, labels->size_bytes)) {
        buffer_add(out, out->data + labels->offset, labels->size_bytes);
    }
    if (offset - labels->offset > DEFLATER_REACH)
        labels->offset = formatting->last_entry;
    hinted_text_mark(formatting->out, offset, &labels->offset);
    formatting->last_entry = offset;
}

static void mark(struct formatting *formatting, const char *at, uint32_t *last)
{
    hinted_text_mark(formatting->out, (size_t)(at - formatting->out->text.data), last);
}

static char *put_ids(struct formatting *formatting, const struct chunk_entry *entry, char *at)
{
    if (entry->tid != formatting->ids_tid) {
        char *end = put_int(PUT(formatting->ids, ",\"pid\":"), entry->pid);

        end = PUT(put_int(PUT(end, ",\"tid\":"), entry->tid), ",\"ts\":");
        formatting->ids_bytes = (size_t)(end - formatting->ids);
        formatting->ids_tid = entry->tid;
    }
    mark(formatting, at, &formatting->last_ids);
    memcpy(at, formatting->ids, sizeof(formatting->ids));
    return at + formatting->ids_bytes;
}

/* These two return the end of the entry's body. */

static const void *format_slice(struct formatting *formatting, const struct chunk_entry *entry)
{
    const struct trace *trace = formatting->trace;
    struct buffer *out = &formatting->out->text;
    struct event event;
    const void *kept = event_unpack(&event, (const int64_t *)(entry + 1));

    add_labels(formatting, (uint64_t)event.category << 32 | event.name,
               event.shape == SHAPE_MARK ? OPENING("i\",\"s\":\"t") : OPENING("X"),
               trace_category_name(trace, event.category), trace_name(trace, event.name));
    if (!buffer_reserve(out, MAX_FRAME_BYTES))
        return kept;
    char *at = put_microseconds(put_ids(formatting, entry, put_start(out)), event.start_ns);

    if (event.shape != SHAPE_MARK) {
        mark(formatting, at, &formatting->last_duration);
        at = put_microseconds(PUT(at, ",\"dur\":"), event.end_ns - event.start_ns);
    }
    put_end(out, at);
    if (event.fields.present)
        args_add(out, trace, &event.fields, kept, entry->text_bytes,
                 entry->kind == ENTRY_RENAMED_SLICE ? TIMELINE_RANK_STREAM_KEY : NULL,
                 &formatting->marks);
    buffer_add_char(out, '}');
    return kept;
}

static const void *format_arrow(struct formatting *formatting, const struct chunk_entry *entry)
{
    const struct arrow_end *end = (const struct arrow_end *)(entry + 1);
    struct buffer *out = &formatting->out->text;

    add_labels(formatting, ~(2 * (uint64_t)end->kind + end->starts),
               end->starts ? OPENING("s") : OPENING("f\",\"bp\":\"e"), end->category, end->name);
    if (buffer_reserve(out, MAX_FRAME_BYTES)) {
        char *at = put_int(PUT(put_start(out), ",\"id\":"), (int64_t)end->id);

        put_end(out, PUT(put_microseconds(put_ids(formatting, entry, at), end->time_ns), "}"));
    }
    return end + 1;
}

void json_chunk_format(const void *trace, const struct buffer *entries, struct hinted_text *out)
{
    struct formatting formatting = {trace, .out = out, .marks.out = out};

    for (size_t offset = 0; offset < entries->size;) {
        const struct chunk_entry *entry = (const struct chunk_entry *)(entries->data + offset);
        const void *body_end = entry + 1;

        out->text.failed |= !ARRAY_RESERVE(out->hints, MAX_HINTS);
        if (out->text.failed)
            return;
        if (entry->kind == ENTRY_TEXT)
            buffer_add(&out->text, body_end, entry->text_bytes);
        else if (entry->kind == ENTRY_ARROW)
            body_end = format_arrow(&formatting, entry);
        else
            body_end = format_slice(&formatting, entry);
        offset = (size_t)((const char *)body_end - entries->data) + padded(entry->text_bytes);
    }
}
