/* Packs an event and its arrows as a record for the timeline's sorter. Records sort by rank, then
 * by track, then by start with the longest first. The hosts' samples come last. */
#ifndef MERGE_WRITE_SORT_RECORD_H
#define MERGE_WRITE_SORT_RECORD_H

#include "merge/match/match.h"

/* The track and the times are in the sort key. The fields' values follow, and then any arrows. */
struct sort_record {
    uint32_t name, category;
    uint64_t shape, present;
    int64_t values[];
};

/* `arrows` may be NULL. */
static inline int sort_record_add(struct sorter *sorter, const struct trace *trace,
                                  const struct event *event, const struct arrows *arrows,
                                  struct error *err)
{
    const struct track *track = &trace->tracks.items[event->track];
    struct sort_key key = {{(uint64_t)(track->kind == TRACK_SAMPLES) << 60 |
                                (uint64_t)track->rank << 36 | (uint64_t)track->kind << 32 |
                                event->track,
                            (uint64_t)event->start_ns, ~(uint64_t)event->end_ns}};
    int64_t *room;
    int rc =
        sorter_reserve(sorter, EVENT_MAX_WORDS * sizeof(int64_t) + sizeof(*arrows), &room, err);
    struct sort_record *packed = (struct sort_record *)room;

    if (rc < 0)
        return rc;
    *packed =
        (struct sort_record){event->name, event->category, event->shape, event->fields.present};
    void *end = fields_pack(&event->fields, packed->values);

    if (arrows && (arrows->out_count || arrows->in))
        end = mempcpy(end, arrows, sizeof(*arrows));
    sorter_commit(sorter, &key, end);
    return 0;
}

/* Unpacks the event. Returns its arrows, which point into the record, or NULL. */
static inline const struct arrows *sort_record_unpack(const struct sorted_record *record,
                                                      struct event *event)
{
    const struct sort_record *packed = record->data;

    event->start_ns = (int64_t)record->key.part[1];
    event->end_ns = (int64_t)~record->key.part[2];
    event->track = (uint32_t)record->key.part[0];
    event->name = packed->name;
    event->category = packed->category;
    event->shape = (uint32_t)packed->shape;
    event->fields.present = 0;
    const void *end = fields_unpack(&event->fields, packed->present, packed->values);

    return end == (const char *)packed + record->size_bytes ? NULL : end;
}

#endif
