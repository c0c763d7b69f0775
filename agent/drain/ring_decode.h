/* Decodes a ring's records into a batch's events, notes and thread names. This is the node agent's
 * hot path. The job can overwrite its ring at any time, so every size and offset is copied out and
 * checked before use. Single-threaded. */
#ifndef AGENT_DRAIN_RING_DECODE_H
#define AGENT_DRAIN_RING_DECODE_H

#include "agent/drain/batch_builder.h"
#include "agent/drain/ring_map.h"

#define RING_NAME_CACHE_SLOTS 1024
#define RING_TEXT_CACHE_BITS 7
#define RING_CACHED_TEXT_WORDS 6

/* Called for each note as it is read. The note also goes into the batch. */
typedef void ring_note_handler(void *context, uint64_t launch, const char *text);

struct ring_decoder {
    const struct ring_map *map;
    Ct__Process *process;
    ring_note_handler *on_note;
    void *context;
    uint32_t position;          /* of the process in the batch */
    struct string_table *names; /* the batch's */

    /* Maps offsets in the ring's name table to the batch's name ids, to avoid hashing a long kernel
     * name for every event. */
    struct {
        uint32_t offset, id;
    } name_cache[RING_NAME_CACHE_SLOTS];

    /* The same for short names that are stored inside their records, as those of most ranges
     * are. */
    struct cached_text {
        uint32_t size_bytes, id;
        uint64_t words[RING_CACHED_TEXT_WORDS];
    } text_cache[1 << RING_TEXT_CACHE_BITS];
};

/* Adds the process to a new batch, and clears the caches. */
void ring_decoder_start(struct ring_decoder *decoder, struct batch_builder *batch);

/* Decodes a chunk's records from the offset *at up to `end`, or until the batch is full, and
 * advances *at. Both offsets are multiples of 8. Returns false if it stopped at a malformed
 * record. */
bool ring_decoder_take(struct ring_decoder *decoder, struct batch_builder *batch, uint32_t thread,
                       const char *chunk, uint32_t *at, uint32_t end);

#endif
