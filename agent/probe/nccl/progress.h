/* How far an operation has come, as its proxy thread sees it. Without channel timing, this is the
 * only sign of a kernel that has begun and not ended. */
#ifndef AGENT_PROBE_NCCL_PROGRESS_H
#define AGENT_PROBE_NCCL_PROGRESS_H

#include "agent/probe/nccl/enqueue.h"

struct nccl_progress {
    int64_t operation;
    int64_t started_ns; /* 0 until the GPU has written or read a step */
    struct nccl_shape shape;
    bool is_message;

    /* The rest is progress.c's. */
    int holders;
    int flags;   /* enum nccl_proxy_flag */
    uint64_t id; /* of the open event */
};

/* Each of the operation's proxy operations holds it. NULL without memory. */
struct nccl_progress *nccl_progress_hold(int64_t operation, bool is_message, bool sends);
void nccl_progress_release(struct nccl_progress *progress);

/* Whether only a received step can show that the GPU has begun. */
bool nccl_progress_needs_receives(const struct nccl_progress *progress);

/* A step has arrived for the GPU. */
void nccl_progress_await_gpu(struct nccl_progress *progress);

/* The GPU has written or read a step. */
void nccl_progress_start(struct nccl_progress *progress);

#endif
