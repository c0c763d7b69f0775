/* All the rings in the node agent's directory, and those that have lost their names there. */
#ifndef AGENT_RINGS_H
#define AGENT_RINGS_H

#include "agent/ring_reader.h"
#include "base/map.h"

/* Fill in the first four; the rest starts as zeroes. */
struct rings {
    const char *directory;
    ring_note_handler *on_note; /* also told of rings that cannot be read, with launch 0 */
    void *context;
    struct ring_history history; /* as the agent found it at its start */
    ARRAY(struct named_ring {
        uint64_t name_hash;
        struct ring_reader *reader;
    })
    open;
    struct map known;     /* by the hash of the file's name */
    struct names refused; /* files that the draft tells of */
    size_t first;         /* to be drained, so that a busy ring cannot starve the others */

    bool under_daemon; /* may be set at any time; see shm_budget_foreign_bytes() */
    struct shm_budget budget;
    int64_t backed_bytes; /* of all rings, at the last balance */
    int64_t measured_ns, shrunk_ns;
};

#define RINGS_EACH(ring, rings)                                 \
    for (const struct named_ring *(ring) = (rings)->open.items; \
         (ring) != ARRAY_END((rings)->open); (ring)++)

/* Leaves the files of those that are not spent. */
void rings_free(struct rings *rings);

/* Opens new rings. The draft gets a note for each that cannot be read. */
void rings_discover(struct rings *rings, struct draft_batch *draft);

/* Opens a ring that has no name, unless it is open already. Takes over the descriptor. */
void rings_adopt(struct rings *rings, uint64_t process, int fd, struct draft_batch *draft);

/* Opens new rings and drains all. Returns true if the draft is due, perhaps with more to come. */
bool rings_drain(struct rings *rings, struct draft_batch *draft);

/* Of the whole node, as it is now. */
struct shm_budget rings_measure_budget(struct rings *rings);

/* Call it often. Shares the budget out, and when that is tight takes idle memory back. */
void rings_balance(struct rings *rings);

/* If all can wait, as ring_reader_can_wait() says, returns their number, each with its watch.
 * Otherwise, or if they are more than `capacity`, 0. */
size_t rings_can_wait(const struct rings *rings, int *watches, size_t capacity);

/* Whether any process may still record. */
bool rings_are_live(const struct rings *rings);

void rings_abandon(struct rings *rings);

/* Just before the draft is finished. */
void rings_prepare(struct rings *rings, struct draft_batch *draft);

/* Once it is in the spool: gives the rings their room back, and removes those that are spent or
 * refused. */
void rings_commit(struct rings *rings);

void rings_steer(struct rings *rings, const struct ring_order *order);

/* The longest that any asks for with --keep-last, or 0. */
int64_t rings_keep_ns(const struct rings *rings);

#endif
