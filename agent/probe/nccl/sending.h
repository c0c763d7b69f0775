/* The steps that one channel sends to one peer for one operation. They become one event, with their
 * bytes and the time during which the network had any of them.
 *
 * NCCL makes four more calls for each step that gets a handle. So only a sample is timed, and a
 * step is skipped if its size is known: because it lies among equal ones, or because the same
 * launch has sent the same bytes twice before. */
#ifndef AGENT_PROBE_NCCL_SENDING_H
#define AGENT_PROBE_NCCL_SENDING_H

#include "agent/probe/nccl/interface.h"
#include "agent/probe/nccl/progress.h"

struct nccl_sending;

enum nccl_step_use {
    STEP_SKIPPED,
    STEP_COUNTED,
    STEP_TIMED,
};

/* `progress` is NULL if the operation is another process's, and else is released at the end, or at
 * once if this returns NULL for lack of memory. */
struct nccl_sending *nccl_sending_begin(uint64_t context, int rank, const struct nccl_proxy_op *op,
                                        struct nccl_progress *progress);
void nccl_sending_end(struct nccl_sending *sending);

/* Steps are posted, written by the GPU, taken by the network and done, each in their order. */
enum nccl_step_use nccl_step_post(struct nccl_sending *sending);
void nccl_step_written(struct nccl_sending *sending);
void nccl_step_taken(struct nccl_sending *sending, size_t bytes, bool timed);

/* Only for a timed one. */
void nccl_step_done(struct nccl_sending *sending);

#endif
