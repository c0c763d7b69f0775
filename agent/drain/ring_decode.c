#include "agent/drain/ring_decode.h"

#include <endian.h>

/* A full batch still has room for this many records, so fullness is checked only this often. */
#define RECORDS_PER_CHECK 16

/* The records were written by another core, so each cache line is a miss unless it is
 * prefetched. */
#define PREFETCH_BYTES 512

void ring_decoder_start(struct ring_decoder *decoder, struct batch_builder *batch)
{
    decoder->position = batch_builder_list(batch, decoder->process);
    decoder->names = columns_writer_names(batch->columns);
    memset(decoder->text_cache, 0, sizeof(decoder->text_cache));
    memset(decoder->name_cache, 0, sizeof(decoder->name_cache));
}

static inline uint32_t table_name(struct ring_decoder *decoder, uint64_t offset)
{
    const char *table = ring_map_names(decoder->map);

    if (!offset || offset >= decoder->map->opened.names_bytes)
        return 0;
    __typeof__(&decoder->name_cache[0]) slot = &decoder->name_cache[offset % RING_NAME_CACHE_SLOTS];
    if (slot->offset != offset) {
        slot->offset = (uint32_t)offset;
        slot->id =
            string_table_add(decoder->names, table + offset,
                             MIN(decoder->map->opened.names_bytes - offset, RING_MAX_TEXT_BYTES));
    }
    return slot->id;
}

/* Returns the id of a name that is stored in its record. `words` covers the text's last word in
 * full; the bytes past the text are arbitrary. */
static uint32_t inline_name(struct ring_decoder *decoder, const uint64_t *words, size_t size_bytes)
{
    size_t last = (size_bytes - 1) / 8;

    if (last >= RING_CACHED_TEXT_WORDS)
        return string_table_add(decoder->names, (const char *)words, size_bytes);
    uint64_t tail = words[last] & htole64(UINT64_MAX >> 8 * (-size_bytes % 8)), hash = tail;

    for (size_t i = 0; i < last; i++)
        hash = hash * 31 + words[i];
    struct cached_text *slot =
        &decoder->text_cache[hash * 0x9e3779b97f4a7c15u >> (64 - RING_TEXT_CACHE_BITS)];
    uint64_t differs = (slot->size_bytes ^ size_bytes) | (slot->words[last] ^ tail);

    for (size_t i = 0; i < last; i++)
        differs |= slot->words[i] ^ words[i];
    if (differs) {
        memcpy(slot->words, words, last * 8);
        slot->words[last] = tail;
        slot->size_bytes = (uint32_t)size_bytes;
        slot->id = string_table_add(decoder->names, (const char *)slot->words, size_bytes);
    }
    return slot->id;
}

static void take_text_record(struct ring_decoder *decoder, struct batch_builder *batch,
                             enum ring_record_kind kind, uint32_t thread, int64_t time_ns,
                             const char *text)
{
    if (kind == RECORD_THREAD_NAME) {
        batch_builder_name_thread(batch, decoder->process->id, thread, text);
    } else if (kind == RECORD_EXCEPTION) {
        batch_builder_add_exception(batch, decoder->process->id, CLAMP(time_ns, 1, EVENT_MAX_NS),
                                    text);
    } else {
        batch_builder_add_note(batch, decoder->process->id, text, false);
        decoder->on_note(decoder->context, decoder->process->launch, text);
    }
}

static inline size_t text_bytes_of(const struct ring_record *record)
{
    return record->name & RING_NAME_INLINE ? record->name & ~RING_NAME_INLINE : 0;
}

/* Copies a record's header, reading each member once in case the job changes it. False if the
 * record is malformed. */
static inline bool copy_out(const char *bytes, size_t available, struct ring_record *record)
{
    const volatile struct ring_record *shared = (const struct ring_record *)bytes;

    if (available < sizeof(*record))
        return false;
    *record = (struct ring_record){
        .size_bytes = shared->size_bytes,
        .kind = shared->kind,
        .category = shared->category,
        .name = shared->name,
        .time_ns = shared->time_ns,
        .id = shared->id,
        .present = shared->present,
    };
    size_t value_bytes = record->present ? 8 * (size_t)__builtin_popcountll(record->present) : 0;

    return record->size_bytes <= available && record->size_bytes % 8 == 0 &&
           record->kind < RECORD_KIND_COUNT && record->category < CATEGORY_COUNT &&
           sizeof(*record) + value_bytes + text_bytes_of(record) <= record->size_bytes;
}

/* `values` begins with the count of extended fields. The job could change that count meanwhile, so
 * it is read once and limited to the room in the record. Returns the end of the fields. */
__attribute__((noinline, cold)) static const void *add_extended_fields(struct ring_decoder *decoder,
                                                                       const int64_t *values,
                                                                       const char *end,
                                                                       struct fields *fields)
{
    size_t room = (size_t)(end - (const char *)(values + 1)) / (2 * sizeof(int64_t));
    size_t count = (size_t) * (const volatile int64_t *)values;
    struct fields added;

    added.present = 0;
    values = fields_unpack_extended(&added, MIN(count, room), values + 1);
    FIELDS_EACH (field, &added) {
        int64_t value = added.value[field];

        if (field_is_stored_as_name(field))
            value = table_name(decoder, (uint64_t)value);
        fields_set(fields, field, value);
    }
    return values;
}

/* Adds the fields of the record at `bytes`, and returns the end of their values. */
static inline const void *add_fields(struct ring_decoder *decoder, const char *bytes,
                                     const struct ring_record *record, struct fields *fields)
{
    const int64_t *values = (const int64_t *)(bytes + sizeof(*record));

    values = fields_unpack(fields, record->present & ~FIELD_BIT(FIELD_EXTENDED), values);
    FIELD_BITS_EACH (field, record->present & FIELDS_STORED_AS_NAMES)
        fields->value[field] = table_name(decoder, (uint64_t)fields->value[field]);
    if (!mask_has_extended(record->present))
        return values;
    const char *end = bytes + record->size_bytes - text_bytes_of(record);

    return add_extended_fields(decoder, values, end, fields);
}

/* Most events end before the next begins, and merging a begin with its end here is far cheaper than
 * storing both. If the record at `bytes` ends this event, it is merged and its size returned;
 * otherwise 0. */
static inline size_t join_end(struct ring_decoder *decoder, const char *bytes, size_t available,
                              uint64_t id, struct event *event)
{
    struct ring_record end;

    if (!copy_out(bytes, available, &end) || end.kind != RECORD_END || end.id != id)
        return 0;
    add_fields(decoder, bytes, &end, &event->fields);
    event->shape = SHAPE_SLICE;
    event->end_ns = CLAMP(end.time_ns, event->start_ns, EVENT_MAX_NS);
    return end.size_bytes;
}

/* Decodes one event. Returns the bytes consumed, or 0 if the record is malformed. */
__attribute__((always_inline)) static inline size_t take_next(struct ring_decoder *decoder,
                                                              struct batch_builder *batch,
                                                              uint32_t thread, const char *bytes,
                                                              size_t available)
{
    static const enum shape shapes[RECORD_KIND_COUNT] = {[RECORD_BEGIN] = SHAPE_OPEN,
                                                         [RECORD_END] = SHAPE_CLOSE,
                                                         [RECORD_SLICE] = SHAPE_SLICE,
                                                         [RECORD_MARK] = SHAPE_MARK};
    struct ring_record record;
    struct event event;

    if (!copy_out(bytes, available, &record))
        return 0;
    event.fields.present = 0;
    const void *text = add_fields(decoder, bytes, &record, &event.fields);
    size_t size = record.size_bytes, text_bytes = text_bytes_of(&record);

    event.name =
        text_bytes ? inline_name(decoder, text, text_bytes) : table_name(decoder, record.name);
    event.track = (uint32_t)fields_get(&event.fields, FIELD_THREAD, thread);
    if (record.kind == RECORD_THREAD_NAME || record.kind == RECORD_NOTE ||
        record.kind == RECORD_EXCEPTION) {
        take_text_record(decoder, batch, record.kind, event.track, record.time_ns,
                         string_table_get(decoder->names, event.name));
        return size;
    }
    event.category = record.category;
    event.shape = shapes[record.kind];
    event.end_ns = event.start_ns = CLAMP(record.time_ns, 0, EVENT_MAX_NS);
    if (record.kind == RECORD_SLICE)
        event.end_ns = CLAMP(record.end_ns, event.start_ns, EVENT_MAX_NS);
    if (record.kind == RECORD_BEGIN)
        size += join_end(decoder, bytes + size, available - size, record.id, &event);
    event.fields.present &= ~FIELD_BIT(FIELD_THREAD);
    batch_builder_add_event(batch, decoder->position, record.id, &event);
    return size;
}

/* Flattened, so that an event reaches its row without passing through memory. */
__attribute__((flatten)) bool ring_decoder_take(struct ring_decoder *decoder,
                                                struct batch_builder *batch, uint32_t thread,
                                                const char *chunk, uint32_t *at, uint32_t end)
{
    for (size_t count = 0; *at < end; count++) {
        if (count % RECORDS_PER_CHECK == 0 && batch_builder_is_full(batch))
            break;
        __builtin_prefetch(chunk + MIN(*at + PREFETCH_BYTES, end - 1));
        size_t size = take_next(decoder, batch, thread, chunk + *at, end - *at);

        if (!size)
            return false;
        *at += (uint32_t)size;
    }
    return true;
}
