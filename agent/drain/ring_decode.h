/* Turns a ring's records into a draft's events, notes and names of threads. The job can scribble on
 * its ring, so every size and offset is copied out and checked before use. */
#ifndef AGENT_DRAIN_RING_DECODE_H
#define AGENT_DRAIN_RING_DECODE_H

#include "agent/drain/batch_builder.h"
#include "agent/drain/ring_map.h"

#define RING_NAME_CACHE_SLOTS 1024
#define RING_TEXT_CACHE_BITS 7
#define RING_CACHED_TEXT_WORDS 6

/* Told of each note as it is read, besides its going into the batch. */
typedef void ring_note_handler(void *context, uint64_t launch, const char *text);

struct ring_decoder {
    const struct ring_map *map;
    Ct__Process *process;
    ring_note_handler *on_note;
    void *context;
    uint32_t position;          /* of the process in the draft */
    struct string_table *names; /* the draft's */

    /* Spares hashing a long kernel name for each of its events. */
    struct {
        uint32_t offset, id;
    } name_cache[RING_NAME_CACHE_SLOTS];

    /* The same for the short names that records carry themselves, as most ranges do. */
    struct cached_text {
        uint32_t size_bytes, id;
        uint64_t words[RING_CACHED_TEXT_WORDS];
    } text_cache[1 << RING_TEXT_CACHE_BITS];
};

/* Lists the process in a new draft. */
void ring_decoder_start(struct ring_decoder *decoder, struct batch_builder *batch);

/* Takes the records of a chunk from *at, which it moves on, until `end` or until the draft is full.
 * Both are multiples of 8. Returns false if it stopped at one that is malformed. */
bool ring_decoder_take(struct ring_decoder *decoder, struct batch_builder *batch, uint32_t thread,
                       const char *chunk, uint32_t *at, uint32_t end);

#endif
