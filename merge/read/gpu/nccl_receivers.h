/* Works out for how long each large network send waited for its receiver to begin the operation,
 * and sets FIELD_WAIT_NS. A socket accepts data before the receiver is ready, and that time must
 * not count against the link. */
#ifndef MERGE_READ_GPU_NCCL_RECEIVERS_H
#define MERGE_READ_GPU_NCCL_RECEIVERS_H

#include "merge/sort/sorter.h"
#include "merge/trace.h"

/* The user creates and destroys the sorter. It orders each receiver's starts before what was sent
 * to that receiver. */
struct nccl_receivers {
    struct sorter *sorter;
    bool has_sends;
};

/* Must see every network send before anything is added. */
void nccl_receivers_expect(struct nccl_receivers *receivers, const struct event *send);

/* Records a time before which the run's rank could not receive. That takes both its kernel and its
 * proxy, so the latest such time counts. */
int nccl_receivers_add_start(struct nccl_receivers *receivers, const struct event *run,
                             int64_t start_ns, struct error *err);

/* `run` is the sender's operation. Returns 1 if the send is kept until nccl_receivers_finish(), 0
 * if the caller must deliver it, or an error. */
int nccl_receivers_add_send(struct nccl_receivers *receivers, const struct event *run,
                            const struct event *send, struct error *err);

int nccl_receivers_finish(struct nccl_receivers *receivers, const struct event_sink *sink,
                          struct error *err);

#endif
