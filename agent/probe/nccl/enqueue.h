/* Records NCCL's kernel launches, and the operations in each. NCCL reports a launch just after
 * making it, and then each of its operations, all on one thread. For a graph replay, that is CUDA's
 * callback thread. "The lock" is nccl_lock(). */
#ifndef AGENT_PROBE_NCCL_ENQUEUE_H
#define AGENT_PROBE_NCCL_ENQUEUE_H

#include "agent/probe/nccl/member.h"

struct nccl_operation {
    enum op op;
    int peer;      /* or the root */
    int64_t bytes; /* one rank's share; the reader scales it by the group's size */
    int64_t seq, tag;
    struct label *function, *algorithm, *protocol; /* each may be NULL */
    int channels, item_bytes;
    bool lacks_channels; /* NCCL may not report its channels, even with timing on */
};

/* What can be predicted about the network steps of a launch, so that sending.c can skip some. */
struct nccl_shape {
    uint64_t signature; /* launches with the same one send the same bytes; 0 if unknown */
    int uneven_steps;   /* all steps but the last this many have one size; 0 if unknown */
};

/* Begins a launch on this thread. `correlation` is its kernel's id, or 0 if unknown. `unreported`
 * is a hash of the kernel's other work, which affects how its operations are spread over the
 * channels. */
void nccl_enqueue_launch(int64_t correlation, uint64_t unreported);

/* Returns a new launch number, for a launch whose kernel is unknown. */
int64_t nccl_enqueue_count_launch(void);

/* Sets all of an operation's fields except FIELD_OPERATION. Needs the lock. */
void nccl_enqueue_describe(const struct nccl_member *member, const struct nccl_operation *operation,
                           struct fields *fields);

/* Both record the next operation of this thread's launch, and return its FIELD_OPERATION. The
 * second is for a collective that has only NCCL's own sequence number, which graph replays repeat;
 * it detects replays and numbers them separately. Both need the lock. */
int64_t nccl_enqueue_record(struct nccl_member *member, const struct nccl_operation *operation);
int64_t nccl_enqueue_renumber(struct nccl_member *member, struct nccl_operation operation);

/* Marks a recorded operation as cancelled, so that readers ignore it. */
void nccl_enqueue_cancel(int64_t operation);

/* For proxy threads. It never blocks: if the lock is taken, the shape is unknown. */
struct nccl_shape nccl_enqueue_shape(int64_t operation);

/* The start time to record for an event that shows an operation running. Normally that is
 * `start_ns`. If the capture window has closed since the operation was enqueued, it is a time
 * inside the window, since otherwise the event would be dropped and the operation would seem never
 * to have started. */
int64_t nccl_enqueue_admit_run(int64_t operation, int64_t start_ns);

#endif
