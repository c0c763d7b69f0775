#include "agent/ring_records.h"

void ring_records_start(struct ring_records *records, struct draft_batch *draft)
{
    records->position = draft_batch_list(draft, records->process);
    memset(records->name_cache, 0, sizeof(records->name_cache));
}

static uint32_t table_name(struct ring_records *records, struct names *names, uint64_t offset)
{
    const char *table = ring_map_names(records->map);

    if (!offset || offset >= records->map->opened.names_bytes)
        return 0;
    __typeof__(&records->name_cache[0]) slot = &records->name_cache[offset % RING_NAME_CACHE_SLOTS];
    if (slot->offset != offset) {
        slot->offset = (uint32_t)offset;
        slot->id = names_add(names, table + offset,
                             MIN(records->map->opened.names_bytes - offset, RING_MAX_TEXT_BYTES));
    }
    return slot->id;
}

static void take_event(struct ring_records *records, struct draft_batch *draft,
                       const struct ring_record *record, struct event *event)
{
    static const enum shape shapes[RECORD_KIND_COUNT] = {[RECORD_BEGIN] = SHAPE_OPEN,
                                                         [RECORD_END] = SHAPE_CLOSE,
                                                         [RECORD_SLICE] = SHAPE_SLICE,
                                                         [RECORD_MARK] = SHAPE_MARK};

    event->category = record->category;
    event->shape = shapes[record->kind];
    event->start_ns = CLAMP(record->time_ns, 0, EVENT_MAX_NS);
    event->end_ns = record->kind == RECORD_SLICE
                        ? CLAMP(record->end_ns, event->start_ns, EVENT_MAX_NS)
                        : event->start_ns;
    draft_batch_add_event(draft, records->position, record->id, event);
}

size_t ring_records_take(struct ring_records *records, struct draft_batch *draft, uint32_t thread,
                         const char *bytes, size_t available)
{
    struct names *names = columns_writer_names(draft->columns);
    struct ring_record record;
    struct event event;

    if (available < sizeof(record))
        return 0;
    memcpy(&record, bytes, sizeof(record));
    size_t text_bytes = record.name & RING_NAME_INLINE ? record.name & ~RING_NAME_INLINE : 0;
    size_t value_bytes = record.present ? 8 * (size_t)__builtin_popcountll(record.present) : 0;
    if (record.size_bytes > available || record.size_bytes % 8 ||
        record.kind >= RECORD_KIND_COUNT || record.category >= CATEGORY_COUNT ||
        (record.present & ~FIELDS_KNOWN) ||
        sizeof(record) + value_bytes + text_bytes > record.size_bytes)
        return 0;

    event.fields.present = 0;
    const char *text = (const char *)fields_unpack(&event.fields, record.present,
                                                   (const int64_t *)(bytes + sizeof(record)));
    FIELDS_EACH (field, record.present & FIELDS_STORED_AS_NAMES)
        event.fields.value[field] = table_name(records, names, (uint64_t)event.fields.value[field]);
    event.name =
        text_bytes ? names_add(names, text, text_bytes) : table_name(records, names, record.name);
    event.track = (uint32_t)fields_get(&event.fields, FIELD_THREAD, thread);
    event.fields.present &= ~FIELD_BIT(FIELD_THREAD);

    if (record.kind == RECORD_THREAD_NAME) {
        draft_batch_name_thread(draft, records->process->id, event.track,
                                names_get(names, event.name));
    } else if (record.kind == RECORD_NOTE) {
        draft_batch_add_note(draft, records->process->id, names_get(names, event.name), false);
        records->on_note(records->context, records->process->launch, names_get(names, event.name));
    } else {
        take_event(records, draft, &record, &event);
    }
    return record.size_bytes;
}
