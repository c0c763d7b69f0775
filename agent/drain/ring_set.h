/* All the rings in the node agent's directory, and those that have lost their names there. */
#ifndef AGENT_DRAIN_RING_SET_H
#define AGENT_DRAIN_RING_SET_H

#include "agent/drain/ring_reader.h"
#include "base/map.h"

/* Fill in the first four; the rest starts as zeroes. */
struct ring_set {
    const char *directory;
    ring_note_handler *on_note; /* also told of rings that cannot be read, with launch 0 */
    void *context;
    struct ring_history history; /* as the agent found it at its start */
    ARRAY(struct named_ring {
        uint64_t name_hash;
        struct ring_reader *reader;
    })
    open;
    struct map known;            /* by the hash of the file's name */
    struct string_table refused; /* files that the draft tells of */
    size_t first;                /* to be drained, so that a busy ring cannot starve the others */

    bool under_daemon; /* may be set at any time; see shm_budget_foreign_bytes() */
    struct shm_budget budget;
    int64_t backed_bytes; /* of all rings, at the last balance */
    int64_t measured_ns, shrunk_ns;
};

#define RING_SET_EACH(ring, rings)                              \
    for (const struct named_ring *(ring) = (rings)->open.items; \
         (ring) != ARRAY_END((rings)->open); (ring)++)

/* Leaves the files of those that are not spent. */
void ring_set_free(struct ring_set *rings);

/* Opens new rings. The draft gets a note for each that cannot be read. */
void ring_set_discover(struct ring_set *rings, struct batch_builder *batch);

/* Opens a ring that has no name, unless it is open already. Takes over the descriptor. */
void ring_set_adopt(struct ring_set *rings, uint64_t process, int fd, struct batch_builder *batch);

/* Opens new rings and drains all. Returns true if the draft is due, perhaps with more to come. */
bool ring_set_drain(struct ring_set *rings, struct batch_builder *batch);

/* Of the whole node, as it is now. */
struct shm_budget ring_set_measure_budget(struct ring_set *rings);

/* Call it often. Shares the budget out, and when that is tight takes idle memory back. */
void ring_set_balance(struct ring_set *rings);

/* If all can wait, as ring_reader_can_wait() says, returns their number, each with its watch.
 * Otherwise, or if they are more than `capacity`, 0. */
size_t ring_set_can_wait(const struct ring_set *rings, int *watches, size_t capacity);

/* Whether any process may still record. */
bool ring_set_are_live(const struct ring_set *rings);

/* Once it is in the spool: gives the rings their room back, and removes those that are spent or
 * refused. */
void ring_set_commit(struct ring_set *rings);

#endif
