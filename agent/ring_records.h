/* Turns a ring's records into a draft's events, notes and names of threads. The job can scribble on
 * its ring, so every size and offset is copied out and checked before use. */
#ifndef AGENT_RING_RECORDS_H
#define AGENT_RING_RECORDS_H

#include "agent/draft_batch.h"
#include "agent/ring_map.h"

#define RING_NAME_CACHE_SLOTS 1024

/* Told of each note as it is read, besides its going into the batch. */
typedef void ring_note_handler(void *context, uint64_t launch, const char *text);

struct ring_records {
    const struct ring_map *map;
    Ct__Process *process;
    ring_note_handler *on_note;
    void *context;
    uint32_t position; /* of the process in the draft */

    /* Spares hashing a long kernel name for each of its events. */
    struct {
        uint32_t offset, id;
    } name_cache[RING_NAME_CACHE_SLOTS];
};

/* Lists the process in a new draft. */
void ring_records_start(struct ring_records *records, struct draft_batch *draft);

/* Returns the record's size, or 0 if it is malformed. */
size_t ring_records_take(struct ring_records *records, struct draft_batch *draft, uint32_t thread,
                         const char *bytes, size_t available);

#endif
