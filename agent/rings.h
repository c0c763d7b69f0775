/* All the rings in the node agent's directory. */
#ifndef AGENT_RINGS_H
#define AGENT_RINGS_H

#include "agent/ring_reader.h"
#include "base/map.h"

/* Fill in the first three; the rest starts as zeroes. */
struct rings {
    const char *directory;
    ring_note_handler *on_note; /* also told of rings that cannot be read, with launch 0 */
    void *context;
    ARRAY(struct named_ring {
        uint64_t name_hash;
        struct ring_reader *reader;
    })
    open;
    struct map known; /* by the hash of the file's name */
    size_t first;     /* to be drained, so that a busy ring cannot starve the others */
};

void rings_free(struct rings *rings);

/* Opens new rings and drains all. Returns true if it stopped early because the draft is full. */
bool rings_drain(struct rings *rings, struct draft_batch *draft);

/* Whether any process may still record. */
bool rings_are_live(const struct rings *rings);

void rings_abandon(struct rings *rings);

/* Removes those of ended processes. Call it once their last records are in the spool. */
void rings_retire(struct rings *rings);

#endif
