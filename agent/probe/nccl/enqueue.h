/* Records launches and the operations in them. NCCL reports a launch just after making it, and then
 * each of its operations, all on one thread. For a graph's replay that is CUDA's callback thread.
 */
#ifndef AGENT_PROBE_NCCL_ENQUEUE_H
#define AGENT_PROBE_NCCL_ENQUEUE_H

#include "agent/probe/nccl/member.h"

struct nccl_operation {
    enum op op;
    int peer;      /* or the root */
    int64_t bytes; /* one rank's part, which the reader scales once it knows the group's size */
    int64_t seq, tag;
    struct label *function, *algorithm, *protocol; /* each may be NULL */
    int channels, item_bytes;
    bool lacks_channels; /* NCCL may not report them, although it was asked to */
};

/* What a launch's network steps can be expected to look like. */
struct nccl_shape {
    uint64_t signature; /* launches that share it send the same bytes; 0 if unknown */
    int uneven_steps;   /* all but this many last ones have one size; 0 if unknown */
};

/* Begins a launch on this thread. `correlation` is its kernel's, or 0. `unreported` is a hash of
 * what else the kernel does, which changes how its operations are spread over channels. */
void nccl_enqueue_launch(int64_t correlation, uint64_t unreported);

/* A launch that nothing else has. */
int64_t nccl_enqueue_count_launch(void);

/* Sets all of an operation's fields but FIELD_OPERATION. Needs the lock. */
void nccl_enqueue_describe(const struct nccl_member *member, const struct nccl_operation *operation,
                           struct fields *fields);

/* Each records the next operation of this thread's launch, and returns its FIELD_OPERATION. The
 * second is for a collective with NCCL's own number, which replays repeat. Both need the lock. */
int64_t nccl_enqueue_record(struct nccl_member *member, const struct nccl_operation *operation);
int64_t nccl_enqueue_renumber(struct nccl_member *member, struct nccl_operation operation);

/* Withdraws an operation that was recorded. */
void nccl_enqueue_cancel(int64_t operation);

/* For proxy threads, which it never makes wait. */
struct nccl_shape nccl_enqueue_shape(int64_t operation);

/* The time at which to record the beginning of an operation's run. If the recording has stopped
 * since the enqueueing, it is one from before that, or the operation would seem never to start. */
int64_t nccl_enqueue_admit_run(int64_t operation, int64_t start_ns);

#endif
