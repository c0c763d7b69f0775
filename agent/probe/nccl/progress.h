/* Records how far an operation has got, as its proxy thread sees it: posted, or moving data.
 * Without channel timing, this is the only sign of a kernel that has started but not finished. Each
 * object belongs to one proxy thread. */
#ifndef AGENT_PROBE_NCCL_PROGRESS_H
#define AGENT_PROBE_NCCL_PROGRESS_H

#include "agent/probe/nccl/enqueue.h"

struct nccl_progress {
    int64_t operation;
    int64_t started_ns; /* 0 until the GPU has written or read a step */
    struct nccl_shape shape;
    bool is_message;

    /* The rest is private to progress.c. */
    int holders;
    int flags;   /* enum nccl_proxy_flag */
    uint64_t id; /* of the open event */
};

/* Finds or creates the operation's progress, and takes a reference. Each of its proxy operations
 * holds one, and the last release ends the event. NULL when out of memory. */
struct nccl_progress *nccl_progress_hold(int64_t operation, bool is_message, bool sends);
void nccl_progress_release(struct nccl_progress *progress);

/* Whether the operation sends nothing, so that only a received step can show that its kernel has
 * started. */
bool nccl_progress_needs_receives(const struct nccl_progress *progress);

/* Reports that the proxy is now waiting for the GPU: it has a step to send, or one has arrived. */
void nccl_progress_await_gpu(struct nccl_progress *progress);

/* Reports that the GPU has written or read a step, so the kernel is running. */
void nccl_progress_start(struct nccl_progress *progress);

#endif
