/* What NCCL reports as it launches a kernel: the launch, then each operation in it, all on one
 * thread. `id` is NCCL's for the communicator, and ranks are those in it. */
#ifndef AGENT_PROBE_NCCL_ENQUEUE_H
#define AGENT_PROBE_NCCL_ENQUEUE_H

#include <stdbool.h>

#include "agent/probe/nccl/interface.h"

/* A process can hold several ranks of one communicator, and opens and closes it for each. */
void nccl_enqueue_open(uint64_t id, int rank, int ranks, bool timed);
void nccl_enqueue_close(uint64_t id);

void nccl_enqueue_launch(void);

/* These record the operation and return its FIELD_OPERATION. */
int64_t nccl_enqueue_collective(uint64_t id, int rank, const struct nccl_coll *coll,
                                const struct nccl_method *method);
int64_t nccl_enqueue_message(uint64_t id, int rank, const struct nccl_p2p *p2p);

/* The time at which to record the beginning of an operation's run. If the recording has stopped
 * since the enqueueing, it is one from before that, or the operation would seem never to start. */
int64_t nccl_enqueue_admit_run(int64_t operation, int64_t start_ns);

/* FIELD_GROUP for NCCL's id. */
int64_t nccl_group_id(uint64_t communicator);

#endif
