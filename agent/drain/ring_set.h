/* All the rings of a node agent: those in its directory, and unlinked ones that gpuagents have
 * passed on. It finds new rings, drains them in turn, and divides the shared memory budget among
 * them. Single-threaded. */
#ifndef AGENT_DRAIN_RING_SET_H
#define AGENT_DRAIN_RING_SET_H

#include "agent/drain/ring_reader.h"
#include "base/map.h"

/* Fill in the first four members; the rest start as zeroes. */
struct ring_set {
    const char *directory;
    ring_note_handler *on_note; /* also called, with launch 0, for unreadable rings */
    void *context;
    struct ring_history history; /* as the agent found it at its start */
    ARRAY(struct named_ring {
        uint64_t name_hash;
        struct ring_reader *reader;
    })
    open;
    struct map known;            /* by the hash of the file's name */
    struct string_table refused; /* unreadable files, to remove once the batch is spooled */
    size_t first;                /* drained first next time, so that a busy ring starves no other */

    bool under_daemon; /* may be set at any time; see shm_budget_foreign_bytes() */
    struct shm_budget budget;
    int64_t backed_bytes; /* of all rings, at the last balance */
    int64_t measured_ns, shrunk_ns, shrink_until_ns;
};

#define RING_SET_EACH(ring, rings)                              \
    for (const struct named_ring *(ring) = (rings)->open.items; \
         (ring) != ARRAY_END((rings)->open); (ring)++)

/* Closes all rings. Only the files of spent ones are removed. */
void ring_set_free(struct ring_set *rings);

/* Opens new rings. The batch gets a note for each that cannot be read. */
void ring_set_discover(struct ring_set *rings, struct batch_builder *batch);

/* Opens an unlinked ring, unless it is open already. Takes over the descriptor. */
void ring_set_adopt(struct ring_set *rings, uint64_t process, int fd, struct batch_builder *batch);

/* Opens new rings and drains all. Returns true if the batch should be finished now; more records
 * may be waiting. */
bool ring_set_drain(struct ring_set *rings, struct batch_builder *batch);

/* Measures the whole node's shared memory budget now. */
struct shm_budget ring_set_measure_budget(struct ring_set *rings);

/* Call it often. It grants each ring its share of the budget, and frees idle chunks when memory is
 * tight. */
void ring_set_balance(struct ring_set *rings);

/* If ring_reader_can_wait() holds for every ring, fills in their watches and returns their number.
 * Returns 0 otherwise, or if there are more than `capacity`. */
size_t ring_set_can_wait(const struct ring_set *rings, int *watches, size_t capacity);

/* Whether any process may still record. */
bool ring_set_are_live(const struct ring_set *rings);

/* Call it once the batch is in the spool. It commits every ring, and removes those that are spent
 * or unreadable. */
void ring_set_commit(struct ring_set *rings);

#endif
