/* The ranks that this process has in NCCL's communicators, and how their operations are numbered.
 *
 * A member is known by its context, which is a number because NCCL hands it to other processes.
 * One lock guards all members, and the tables of enqueue.c and calls.c. Hold it for every function
 * here that takes a member, returns one, or says so. */
#ifndef AGENT_PROBE_NCCL_MEMBER_H
#define AGENT_PROBE_NCCL_MEMBER_H

#include "agent/probe/recorder.h"
#include "base/map.h"

/* For an operation that is no replay, or whose number is unknown. */
#define NCCL_NO_NUMBER (-1)

/* The last collective of a kind that came with nothing but NCCL's own number. */
struct nccl_last_collective {
    int64_t operation, seq, bytes;
    const void *thread;
    bool taken_for_replay;
};

struct nccl_member {
    uint64_t context;
    int64_t group, serial;
    int rank, ranks;               /* the latter is 0 where NCCL does not say */
    bool timed;                    /* NCCL reports its channels' times, and they can be trusted, */
    int64_t unreported_broadcasts; /* unless one of these has made its counters slip */
    int64_t calls[OP_COUNT];       /* collectives outside captures */
    int64_t captures;              /* collectives inside them */
    bool has_captured;             /* one of those, or a message */
    struct map messages;           /* so far, by peer, direction and whether replayed */
    struct map replays;            /* so far, by tag */
    int64_t messages_reported;
    uint64_t open_call; /* the event of a group whose messages have not been reported yet */
    struct nccl_last_collective last[OP_COUNT];
};

/* What one of NCCL's strings means. */
struct nccl_meaning {
    const char *text;
    struct label *label; /* or NULL */
    enum op op;
    int item_bytes;
};

void nccl_lock(void);
bool nccl_try_lock(void);
void nccl_unlock(void);

/* Returns the context, or 0 without memory. Before version 4, NCCL tells nothing at this time:
 * `ranks` is 0, and nccl_member_identify() follows at each operation. These three take the lock. */
uint64_t nccl_member_open(uint64_t id, int rank, int ranks, bool timed);
void nccl_member_identify(uint64_t context, uint64_t id, int rank);
void nccl_member_close(uint64_t context);

/* FIELD_GROUP for a context of any process, from version 4. */
int64_t nccl_context_group(uint64_t context);

/* NULL if it is not open. */
struct nccl_member *nccl_member_find(uint64_t context);

/* Starts the fields of one of its events. */
void nccl_member_describe(const struct nccl_member *member, struct fields *fields);

/* Marks its first call that goes into a graph, whose replays NCCL may never report. */
void nccl_member_note_capture(struct nccl_member *member);

/* Each takes the next number, or gives NCCL_NO_NUMBER. */
int64_t nccl_member_count_message(struct nccl_member *member, enum op op, int peer, bool replayed);
int64_t nccl_member_count_capture(struct nccl_member *member);
int64_t nccl_member_count_replay(struct nccl_member *member, int64_t capture);

/* The same where NCCL does not say which capture is replayed, so that sizes must tell them apart.
 * A `change` of -1 takes the last number back, and one of 0 only looks. */
int64_t nccl_member_count_by_size(struct nccl_member *member, enum op op, int64_t bytes,
                                  int change);

/* Needs the lock. `text` may be NULL. */
struct nccl_meaning nccl_meaning_of(const char *text);

#endif
