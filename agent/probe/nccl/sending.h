/* Records network sends. A "sending" is all the steps (NCCL's pipelined pieces) that one channel
 * sends to one peer for one operation. It becomes one event, with its total bytes and the time
 * during which any of its steps was on the network. Each object belongs to one proxy thread.
 *
 * NCCL makes four more callbacks for every step that is given a handle, which slows the proxy. So
 * only a sample of the steps is timed. A step is skipped altogether if its size is already known:
 * because it lies among steps of equal size, or because the same launch has twice before sent the
 * same total. */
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

/* Takes over the reference to `progress`, which is NULL if the operation is another process's.
 * Returns NULL when out of memory, and then releases the reference at once. */
struct nccl_sending *nccl_sending_begin(uint64_t context, int rank, const struct nccl_proxy_op *op,
                                        struct nccl_progress *progress);
void nccl_sending_end(struct nccl_sending *sending);

/* A step is posted, written by the GPU, taken by the network, and done. Steps pass each of these
 * stages in order. */
enum nccl_step_use nccl_step_post(struct nccl_sending *sending);
void nccl_step_written(struct nccl_sending *sending);
void nccl_step_taken(struct nccl_sending *sending, size_t bytes, bool timed);

/* Called only for a timed step. */
void nccl_step_done(struct nccl_sending *sending);

#endif
