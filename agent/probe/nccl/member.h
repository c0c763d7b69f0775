/* Tracks this process's members, and numbers their operations. A member is one rank of one NCCL
 * communicator.
 *
 * A member is identified by the plugin context that NCCL holds for it. That is a number instead of
 * a pointer, because NCCL passes it to other processes. One lock, nccl_lock(), guards all members
 * and the tables in enqueue.c and calls.c. Hold it for every function here that takes or returns a
 * member, or that says so. */
#ifndef AGENT_PROBE_NCCL_MEMBER_H
#define AGENT_PROBE_NCCL_MEMBER_H

#include "agent/probe/recorder.h"
#include "base/map.h"

/* As a tag, the operation is not a graph replay. As a sequence number, that is unknown. */
#define NCCL_NO_NUMBER (-1)

/* The last collective of one kind for which NCCL gave only its own sequence number. See
 * nccl_enqueue_renumber(). */
struct nccl_last_collective {
    int64_t operation, seq, bytes;
    const void *thread;
    bool taken_for_replay;
};

struct nccl_member {
    uint64_t context;
    int64_t group, serial;
    struct label *name;            /* of the communicator, or NULL */
    int rank, ranks;               /* `ranks` is 0 if NCCL does not report it */
    bool timed;                    /* NCCL reports reliable times for its channels */
    int64_t unreported_broadcasts; /* if not 0, NCCL's counters are off and the times are wrong */
    int64_t calls[OP_COUNT];       /* collectives not captured into a graph */
    int64_t captures;              /* collectives captured into a graph */
    bool has_captured;             /* any operation has been captured */
    struct map messages;           /* counts by peer, direction and whether replayed */
    struct map replays;            /* counts by tag */
    int64_t messages_reported;
    uint64_t open_call; /* the id of a group's event, while its messages are unreported */
    struct nccl_last_collective last[OP_COUNT];
};

/* What a string from NCCL, such as a function or datatype name, stands for. */
struct nccl_meaning {
    const char *text;
    struct label *label; /* or NULL */
    enum op op;
    int item_bytes;
};

void nccl_lock(void);
bool nccl_try_lock(void);
void nccl_unlock(void);

/* Opening returns the new member's context, or 0 when out of memory. Before interface version 4,
 * NCCL gives no details at that point: pass 0 for `ranks`, and call nccl_member_identify() at each
 * operation. `description` may be NULL. These three take the lock themselves. */
uint64_t nccl_member_open(uint64_t id, const char *description, int rank, int ranks, bool timed);
void nccl_member_identify(uint64_t context, uint64_t id, int rank);
void nccl_member_close(uint64_t context);

/* The FIELD_GROUP of a context, which may be another process's. Valid from interface version 4. */
int64_t nccl_context_group(uint64_t context);

/* NULL if no member with this context is open. */
struct nccl_member *nccl_member_find(uint64_t context);

/* Empties `fields`, and sets those that identify the member. */
void nccl_member_describe(const struct nccl_member *member, struct fields *fields);

/* Call when one of its operations is captured into a CUDA graph. The first time, it records a mark,
 * because NCCL may never report the replays. */
void nccl_member_note_capture(struct nccl_member *member);

/* Each returns the next number of its sequence, or NCCL_NO_NUMBER if that cannot be tracked. */
int64_t nccl_member_count_message(struct nccl_member *member, enum op op, int peer, bool replayed);
int64_t nccl_member_count_capture(struct nccl_member *member);
int64_t nccl_member_count_replay(struct nccl_member *member, int64_t capture);

/* Numbers replays by operation and size, for when NCCL does not say which capture is being
 * replayed. Returns the count, and then adds `change`: 1 takes a number, -1 gives it back and 0
 * only looks. */
int64_t nccl_member_count_by_size(struct nccl_member *member, enum op op, int64_t bytes,
                                  int change);

/* Needs the lock. `text` may be NULL. */
struct nccl_meaning nccl_meaning_of(const char *text);

#endif
